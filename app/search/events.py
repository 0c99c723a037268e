"""Searching stored events."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from app.search.latest_first import END, RowGroup, SearchCursor, SearchedFile, Spans, latest_files
from app.search.query import RecordSearch, column_of, times_of, uniform
from app.store import files
from app.store.database import db
from app.store.events import event_file_query
from app.store.tables import EventFile, Run
from ml.events import table

SLACK_MILLISECONDS = 1_000
"""A log may time an event a little outside its flow."""
EVENT_PLACE = pa.schema([table.SCHEMA.field(name) for name in ("time", "community_id")])
"""The columns that tie an event to its flow."""
_TEXTS = [*(each.name for each in table.SCHEMA if each.type == pa.string()), "answers.list.element"]
_TIME_BITS = 40


class EventSearch(RecordSearch):
    SCHEMA = pa.schema([("run_id", pa.int64()), *table.SCHEMA])
    SIZES = ("request_bytes", "response_bytes")
    FILTERS = RecordSearch.FILTERS | {"kind": ("kind",)}

    kind: Literal[table.KINDS] | None = None  # type: ignore[valid-type]

    def stored_files(self, before: SearchCursor = END) -> Iterable[SearchedFile]:
        kind, _, number = (self.source or "").partition("-")
        run = None
        if kind:
            chosen = {"run": Run.id, "sensor": Run.sensor_id}[kind] == int(number)
            if not (run := db.session.scalar(sa.select(Run).where(chosen).limit(1))):
                return []
        query = event_file_query(run, since=self.since, until=min(self.until or before.time, before.time))
        place = (EventFile.id, EventFile.run_id, sa.literal(0), EventFile.file)
        return latest_files(query.with_only_columns(*place, EventFile.first_time, EventFile.last_time))

    def spans(self, path: Path) -> Spans:
        return _spans(path)

    def stored(self, group: RowGroup, columns: Sequence[str]) -> pa.Table:
        """Text stays encoded as it is in the file, so that each distinct value is read and tested once."""
        metadata, names = _footer(path := files.path_of(group.file.name))
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=_TEXTS, pre_buffer=False) as file:
            batch = file.read_row_group(group.number, [name for name in columns if name in names], use_threads=False)
        return batch.append_column("run_id", pa.repeat(group.file.run_id, len(batch))) if "run_id" in columns else batch

    def listed(self, group: RowGroup, rows: np.ndarray) -> pa.Table:
        return uniform(self.stored(group, self.SCHEMA.names).take(rows), self.SCHEMA)


def said_in(events: pa.Table, flows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Which events were said in one of the flows, and which flows hold one of the events.

    Ports are used again, so the times must agree as well as the Community IDs.
    """
    ids = column_of(flows, "community_id", pa.string())
    known = pc.unique(ids).drop_null()
    own, theirs = (pc.index_in(each, known).fill_null(-1).to_numpy() for each in (events["community_id"], ids))
    said, holding = np.zeros(len(events), bool), np.zeros(len(flows), bool)
    if not len(candidates := np.flatnonzero(own >= 0)):
        return said, holding
    times = times_of(events)[candidates] // 1_000

    def keys(numbers: np.ndarray, milliseconds: np.ndarray) -> np.ndarray:
        return (numbers.astype(np.int64) << _TIME_BITS) + np.clip(milliseconds - times.min() + 1, 0, 2**_TIME_BITS - 1)

    order = np.argsort(sought := keys(own[candidates], times))
    began, ended = spans_of(flows)
    low, high = (
        sought[order].searchsorted(keys(theirs, began)),
        sought[order].searchsorted(keys(theirs, ended), "right"),
    )
    opened = np.bincount(low, minlength=len(order) + 1) - np.bincount(high, minlength=len(order) + 1)
    said[candidates[order]] = opened.cumsum()[:-1] > 0
    return said, high > low


def times_around(flows: pa.Table) -> dict[str, Any]:
    """The `since` and `until` of a search for some flows' events."""
    began, ended = spans_of(flows)
    since, until = (SearchCursor(min(int(at) * 1_000, END.key), 0, 0).time for at in (began.min(), ended.max() + 1))
    return {"since": since, "until": until}


def spans_of(flows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The milliseconds from which and until which each flow's events may be timed."""
    began = times_of(flows) // 1_000
    lasted = np.nan_to_num(column_of(flows, "duration", pa.float64()).to_numpy()).clip(0, 1e9) * 1_000
    return began - SLACK_MILLISECONDS, began + lasted.astype(np.int64) + SLACK_MILLISECONDS


@lru_cache(maxsize=32)
def _footer(path: Path) -> tuple[pq.FileMetaData, list[str]]:
    with pq.ParquetFile(path) as file:
        return file.metadata, file.schema_arrow.names


@lru_cache(maxsize=4096)
def _spans(path: Path) -> Spans:
    """From the file's statistics. A stored file never changes."""
    (metadata, names), spans, start = _footer(path), [], 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        times = group.column(names.index("time")).statistics
        spans.append((start, group.num_rows, times.min_raw, times.max_raw))
        start += group.num_rows
    return spans
