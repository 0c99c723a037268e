"""Searching stored flows."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pydantic import Field, model_validator

from app.search.events import EVENT_PLACE, EventSearch, said_in, times_around
from app.search.latest_first import END, RowGroup, SearchCursor, SearchedFile, Spans, latest_files
from app.search.query import RecordSearch, times_of, uniform
from app.search.terms import term_of
from app.store import files
from app.store.database import db
from app.store.flow_fields import without_empty_scores
from app.store.tables import Run, Segment
from app.triage.search import Words
from ml.flows import table
from ml.flows.storage import FlowFileReader

VIEWS = {
    "long-connections": {"sort": "duration"},
    "large-uploads": {"sort": "sent", "direction": "outbound"},
    "rare-destinations": {"sort": "rarest", "direction": "outbound", "group": "destination"},
    "new-destinations": {"sort": "newest", "direction": "outbound", "group": "destination"},
}
"""The ready views, as the parameters that they stand for."""


class FlowSearch(RecordSearch):
    SCHEMA = pa.schema(
        [
            *[("run_id", pa.int64()), ("row", pa.int64())],
            *((column.name, column.type) for column in (table.IDENTITY | table.CORE).values()),
            *[("alert", pa.bool_()), ("score", pa.float32())],
            *((name, pa.string()) for name in ("family", "pathway", "service", "name")),
        ]
    )
    SIZES = ("src_bytes", "dst_bytes")
    FILTERS = RecordSearch.FILTERS | {
        "alert": ("alert",),
        "family": ("family",),
        "truth": ("truth",),
        "attack": ("truth",),
    }

    family: Words | None = None
    alert: bool | None = None
    truth: Words | None = Field(default=None, description="The true class, which the flows of an evaluation have.")
    attack: bool | None = Field(default=None, description="Whether the true class is an attack.")
    view: Literal[tuple(VIEWS)] | None = Field(  # type: ignore[valid-type]
        default=None, description="A ready view, which sets `sort`, `direction` and `group` unless they are given."
    )

    @model_validator(mode="after")
    def _with_view(self) -> Self:
        for name, value in VIEWS.get(self.view or "", {}).items():
            if getattr(self, name, "") is None:
                setattr(self, name, value)
        return self

    @classmethod
    def groupable(cls) -> list[str]:
        return [*super().groupable(), *table.CONNECTION, "label"]

    @classmethod
    def check_column(cls, name: str) -> None:
        if not table.dialect_of(name):
            super().check_column(name)

    def rows(self, run: Run) -> np.ndarray | range:
        """Every stored match in one run, in order."""
        if not self.columns and run.stored_flows == run.flows and run.kind != "sensor":
            return range(run.flows)
        own = self.model_copy(update={"source": f"run-{run.id}"})
        found = (group.earliest.row + own.matches(group, ["alert"])[0] for group in own.matching_groups())
        return np.sort(np.concatenate([np.empty(0, np.int64), *found]))

    def stored_files(self, before: SearchCursor = END) -> Iterable[SearchedFile]:
        kind, _, number = (self.source or "").partition("-")
        runs = {"run": Run.id, "sensor": Run.sensor_id}[kind] == int(number) if kind else searched_runs()
        place = (Segment.run_id.label("owner"), Segment.run_id, Segment.first_row, Segment.file)
        query = sa.select(*place, Segment.first_time, Segment.last_time)
        query = query.where(Segment.run_id.in_(sa.select(Run.id).where(runs)))
        query = query.where(Segment.first_time.is_(None) | (Segment.first_time <= before.time))
        if self.since:
            query = query.where(Segment.last_time.is_(None) | (Segment.last_time >= self.since))
        if self.until:
            query = query.where(Segment.first_time.is_(None) | (Segment.first_time < self.until))
        return latest_files(query)

    def spans(self, path: Path) -> Spans:
        return _spans(path)

    def stored(self, group: RowGroup, columns: Sequence[str]) -> pa.Table:
        # The filter `family` takes the stored value, which is benign also where nothing gave a score.
        unscored = "score" in columns or ("family" in columns and not self.family)
        needed = sorted({*columns, "alert", *(("family", "score") if unscored else ())})
        _, batch = next(FlowFileReader(files.path_of(group.file.name)).groups(needed, before=group.start + 1))
        if unscored and (run := db.session.get(Run, group.file.run_id)):
            batch = without_empty_scores(batch, run)
        return batch.append_column("run_id", pa.repeat(group.file.run_id, len(batch))) if "run_id" in columns else batch

    def listed(self, group: RowGroup, rows: np.ndarray) -> pa.Table:
        flows = self.stored(group, self.SCHEMA.names).take(rows)
        return uniform(flows.append_column("row", [rows + group.earliest.row]), self.SCHEMA)

    @property
    def columns(self) -> set[str]:
        return super().columns | ({"time", "duration", "community_id"} if self._through_events else set())

    def has_term(self, batch: pa.Table) -> np.ndarray:
        """A flow also matches if one of its events does."""
        found = super().has_term(batch)
        if not (self._through_events and len(batch)):
            return found
        search, seen, parts = *self._events, []
        for group in EventSearch.model_construct(source=self.source, **times_around(batch)).matching_groups():
            if group not in seen:
                seen[group] = uniform(search.matches(group, EVENT_PLACE.names)[1], EVENT_PLACE)
            parts.append(seen[group])
        return found | said_in(pa.concat_tables(parts), batch)[1] if any(parts) else found

    def passes(self, name: str, value: Any, column_name: str, column: pa.ChunkedArray) -> np.ndarray:
        if name in ("family", "truth"):
            column, value = pc.utf8_lower(column), value.lower()
        elif name == "attack":
            column = pc.not_equal(column, table.BENIGN)
        return super().passes(name, value, column_name, column)

    @property
    def _through_events(self) -> bool:
        return bool(self.q) and not {"src_ip", "community_id"} & set(term_of(self.q or "").columns)

    @cached_property
    def _events(self) -> tuple[EventSearch, dict[RowGroup, pa.Table]]:
        """The same search among events, and the matches of each row group that has been needed so far."""
        return EventSearch(q=self.q, source=self.source), {}


def searched_runs() -> sa.ColumnElement[bool]:
    """A dataset that was scored again is searched once, and evaluations are copies of datasets."""
    later = sa.orm.aliased(Run)
    again = sa.exists().where(later.dataset_id == Run.dataset_id, later.kind == "scoring", later.id > Run.id)
    return (Run.kind == "sensor") | ((Run.kind == "scoring") & ~again)


@lru_cache(maxsize=4096)
def _spans(path: Path) -> Spans:
    """A stored file never changes."""
    groups = ((start, times_of(batch)) for start, batch in FlowFileReader(path).groups(["time", "alert"]) if len(batch))
    return [(start, len(times), int(times.min()), int(times.max())) for start, times in groups]
