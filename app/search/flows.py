"""Searching stored flows. A search is a flow list's query string."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from app.forms import validated
from app.store import files, networks
from app.store.database import UtcTime, db
from app.store.tables import Run, Segment
from app.triage.search import Search, Words
from app.wording import PROTOCOLS
from ml.errors import InputError
from ml.flows import table
from ml.flows.packing import pack_all
from ml.flows.storage import Stored, write_table

LISTED = (*table.IDENTITY, *table.CORE, "label", "truth", "alert", "score", "family", "pathway")
"""The columns that a list of flows shows."""
PAGE_SECONDS = 2.0
MOST_DOWNLOADED = 1_000_000
DOWNLOAD_SECONDS = 120.0
_SEGMENTS_AT_ONCE = 2_000
_SCHEMA = pa.schema(
    [
        *[("run_id", pa.int64()), ("row", pa.int64())],
        *((column.name, column.type) for column in (table.IDENTITY | table.CORE).values()),
        *[("alert", pa.bool_()), ("score", pa.float32()), ("family", pa.string()), ("pathway", pa.string())],
    ]
)
_COLUMNS = {
    "alert": ("alert",),
    "family": ("family",),
    "truth": ("truth",),
    "attack": ("truth",),
    "address": ("src_ip", "dst_ip"),
    "port": ("src_port", "dst_port"),
    "protocol": ("protocol",),
    "community_id": ("community_id",),
    "since": ("time",),
    "until": ("time",),
}
"""Each filter holds where it holds for any of its columns."""


def _protocol_number(given: Any) -> Any:
    return {name.lower(): number for number, name in PROTOCOLS.items()}.get(str(given).strip().lower(), given)


class FlowSearch(BaseModel):
    address: networks.Network | None = Field(default=None, description="An address or a CIDR network, at either end.")
    port: int | None = Field(default=None, ge=0, le=65535, description="At either end.")
    community_id: Words | None = None
    protocol: Annotated[int, Field(ge=0, le=65535), BeforeValidator(_protocol_number)] | None = None
    family: Words | None = None
    alert: bool | None = None
    source: str | None = Field(
        default=None, pattern=r"^(sensor|run)-[0-9]{1,9}$", description="Such as sensor-1 or run-7."
    )
    since: datetime | None = Field(default=None, description="By when the flow began, as is `until`.")
    until: datetime | None = None
    zone: str | None = Field(default=None, max_length=64, description="For times without one. UTC if unset.")
    truth: Words | None = Field(default=None, description="The true class, which the flows of an evaluation have.")
    attack: bool | None = Field(default=None, description="Whether the true class is an attack.")
    after: str | None = Field(
        default=None, pattern=r"^[0-9]{1,9}(-[0-9]{1,18}){2}$", description="The last answer's `next`."
    )

    @model_validator(mode="after")
    def _as_in_the_queue(self) -> Self:
        shared = ("community_id", "since", "until", "zone")
        read = validated(Search, {name: getattr(self, name) for name in shared})
        for name in shared:
            setattr(self, name, getattr(read, name))
        return self

    @property
    def sought(self) -> dict[str, Any]:
        return {name: value for name in _COLUMNS if (value := getattr(self, name)) is not None}

    def rows(self, run: Run) -> np.ndarray | range:
        """Every stored match in one run, in order."""
        if not self.sought and run.kind != "sensor":
            return range(run.flows)
        found = [np.empty(0, np.int64)]
        for first_row, file in db.session.execute(
            sa.select(Segment.first_row, Segment.file).filter_by(run_id=run.id)
        ).all():
            stored = Stored(files.path_of(file))
            found += [first_row + rows for _, rows in self.matches(stored, stored.flows)]
        return np.sort(np.concatenate(found))

    def matches(self, stored: Stored, before: int) -> Iterator[tuple[int, np.ndarray]]:
        """For each row group before a row, last first: where it starts, and its matching rows, last first."""
        present = {name: [each for each in _COLUMNS[name] if each in stored.columns] for name in self.sought}
        if not all(present.values()):
            yield 0, np.empty(0, np.int64)
            return
        needed = sorted({column for columns in present.values() for column in columns})
        for start, batch in stored.groups(needed or ["alert"], before=before):
            chosen = np.ones(batch.num_rows, bool)
            for name, value in self.sought.items():
                if chosen.any():
                    chosen &= reduce(np.logical_or, (_holds(name, batch[column], value) for column in present[name]))
            yield start, start + np.flatnonzero(chosen[: before - start])[::-1]


@dataclass(frozen=True)
class Found:
    flows: pa.Table
    """The latest first, with `run_id` and `row`."""
    next: str | None
    """Where to go on from, unless every stored flow has been looked at."""
    reached: datetime | None
    """About how far back the search got."""


def find_flows(search: FlowSearch, limit: int = 50, seconds: float = PAGE_SECONDS) -> Found:
    """The next matches among the sensors' flows and each dataset's latest scoring, as many as the time allows."""
    deadline, parts, found = time.monotonic() + seconds, [_SCHEMA.empty_table()], 0
    for segment, before in _segments(search):
        # Retention may delete a segment at any moment.
        with suppress(FileNotFoundError):
            stored = Stored(files.path_of(segment.file))
            for start, rows in search.matches(stored, stored.flows if before is None else before):
                taken = rows[: limit - found]
                if len(taken):
                    flows = stored.rows(taken, _SCHEMA.names[2:]).append_column("row", [taken + segment.first_row])
                    parts.append(_uniform(flows.append_column("run_id", pa.repeat(segment.run_id, len(taken)))))
                    found += len(taken)
                # A full page goes on until it knows of one more match, so that its link leads somewhere.
                if len(taken) < len(rows) or time.monotonic() > deadline:
                    left = rows[len(taken)] + 1 if len(taken) < len(rows) else start
                    place = f"{segment.run_id}-{segment.first_row}-{left}"
                    return Found(pa.concat_tables(parts), place, segment.last_time)
    return Found(pa.concat_tables(parts), None, None)


def write_found(search: FlowSearch, path: Path) -> None:
    """Write every match to a `.csv` or `.parquet` file."""
    found = find_flows(search.model_copy(update={"after": None}), MOST_DOWNLOADED, DOWNLOAD_SECONDS)
    if found.next:
        raise InputError(
            f"A download may hold {MOST_DOWNLOADED:,} flows and take {DOWNLOAD_SECONDS:.0f} seconds to find: "
            "narrow the search, as by its times."
        )
    write_table([found.flows], path)


def searched_runs() -> sa.ColumnElement[bool]:
    """A dataset that was scored again is searched once, and evaluations are copies of datasets."""
    later = sa.orm.aliased(Run)
    again = sa.exists().where(later.dataset_id == Run.dataset_id, later.kind == "scoring", later.id > Run.id)
    return (Run.kind == "sensor") | ((Run.kind == "scoring") & ~again)


def _segments(search: FlowSearch) -> Iterator[tuple[sa.Row, int | None]]:
    """The latest first. The one that `after` points into comes with how many of its rows are left."""
    moment = sa.func.coalesce(Segment.last_time, sa.literal(datetime.fromtimestamp(0, UTC), UtcTime))
    order = (moment, Segment.run_id, Segment.first_row)
    query = sa.select(moment.label("moment"), Segment.run_id, Segment.first_row, Segment.file, Segment.last_time)
    kind, _, number = (search.source or "").partition("-")
    runs = {"run": Run.id, "sensor": Run.sensor_id}[kind] == int(number) if kind else searched_runs()
    query = query.where(Segment.run_id.in_(sa.select(Run.id).where(runs)))
    last = None
    if search.after:
        run_id, row, left = map(int, search.after.split("-"))
        within = query.where(Segment.run_id == run_id, Segment.first_row <= row).order_by(Segment.first_row.desc())
        if not (last := db.session.execute(within.limit(1)).first()):
            raise InputError("The flows that this page led to have been deleted: search again.")
        yield last, row + left - last.first_row
    if search.since:
        query = query.where(Segment.last_time.is_(None) | (Segment.last_time >= search.since))
    if search.until:
        query = query.where(Segment.first_time.is_(None) | (Segment.first_time < search.until))
    query = query.order_by(*(part.desc() for part in order)).limit(_SEGMENTS_AT_ONCE)
    while True:
        earlier = sa.tuple_(*order) < sa.tuple_(sa.literal(last[0], UtcTime), last[1], last[2]) if last else sa.true()
        if not (segments := db.session.execute(query.where(earlier)).all()):
            return
        yield from ((segment, None) for segment in segments)
        last = segments[-1]


def _holds(name: str, column: pa.ChunkedArray, value: Any) -> np.ndarray:
    if name == "address" and "/" in value:
        distinct = pc.unique(column).drop_null()
        inside = networks.inside(pack_all(distinct.to_pylist()), value)
        held = pc.is_in(column, distinct.filter(inside))
    elif name in ("family", "truth"):
        held = pc.equal(pc.utf8_lower(column), value.lower())
    elif name == "attack":
        held = pc.equal(pc.not_equal(column, table.BENIGN), value)
    else:
        held = {"since": pc.greater_equal, "until": pc.less}.get(name, pc.equal)(column, value)
    return held.fill_null(False).to_numpy()


def _uniform(flows: pa.Table) -> pa.Table:
    """Sources differ in their columns."""
    columns = [flows[each.name] if each.name in flows.column_names else pa.nulls(len(flows)) for each in _SCHEMA]
    return pa.table(columns, _SCHEMA.names).cast(_SCHEMA)
