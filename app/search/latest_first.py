"""Reading stored flows by the time at which they began, the latest first.

Flows are stored as they end, and the files of different sources overlap in time. So row groups are read in the order
of their latest flow, and a match is given out only when no unread group can hold a later one.
"""

import heapq
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.tables import Segment
from ml.flows.storage import FlowFileReader

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class SearchCursor(NamedTuple):
    """A flow's place in the order."""

    microseconds: int
    run_id: int
    row: int

    @property
    def time(self) -> datetime:
        return _EPOCH + self.microseconds * _MICROSECOND


END = SearchCursor(10**17, 0, 0)
"""Later than any flow."""


@dataclass(frozen=True)
class RowGroup:
    file: str
    file_start: int
    """The run's row at which the file starts."""
    start: int
    """The file's row at which the group starts."""
    earliest: SearchCursor
    latest: SearchCursor

    def __lt__(self, other: "RowGroup") -> bool:
        """Reversed, because a heap returns its smallest item first."""
        return self.latest > other.latest


@dataclass
class Matches:
    places: np.ndarray = field(default_factory=lambda: np.empty((0, 4), np.int64))
    """For each, the fields of its `SearchCursor` and the number of its group."""
    groups: list[RowGroup] = field(default_factory=list)
    next: SearchCursor | None = None
    """Further matches are earlier than this. None if there are none."""


def latest_matches(
    segments: sa.ColumnElement[bool],
    columns: list[str],
    holds: Callable[[pa.Table], np.ndarray],
    before: SearchCursor,
    limit: int,
    seconds: float,
) -> Matches:
    """The latest flows before a position for which a test of some columns holds, as many as the time allows."""
    found, deadline = Matches(), None
    for group in _row_groups(segments, before):
        # Groups that reach past `before` do not count against the time, so that every page gets further than the last.
        if group.latest < before:
            unread = group.latest._replace(row=group.latest.row + 1)
            settled = ~_earlier(found.places, unread)
            if settled.sum() > limit or (deadline and time.monotonic() > deadline):
                found.places, found.next = found.places[settled], unread
                break
            deadline = deadline or time.monotonic() + seconds
        # Retention may delete a segment at any moment.
        with suppress(FileNotFoundError):
            _, batch = next(
                FlowFileReader(files.path_of(group.file)).groups(
                    sorted({*columns, "time", "alert"}), before=group.start + 1
                )
            )
            rows = np.flatnonzero(holds(batch))
            parts = (_times(batch)[rows], group.latest.run_id, rows + group.earliest.row)
            places = np.column_stack(np.broadcast_arrays(*parts, len(found.groups)))
            found.places = np.concatenate([found.places, places[_earlier(places, before)]])
            found.groups.append(group)
        if len(found.places) > 2 * limit:
            found.places = _latest_first(found.places)[: limit + 1]
    found.places = _latest_first(found.places)
    if len(found.places) > limit:
        found.places, found.next = found.places[:limit], SearchCursor(*found.places[limit - 1, :3].tolist())
    return found


def _row_groups(segments: sa.ColumnElement[bool], before: SearchCursor) -> Iterator[RowGroup]:
    """In the order of their latest flow. A file is opened only when it may hold the next group."""
    query = sa.select(Segment.run_id, Segment.first_row, Segment.file, Segment.last_time)
    query = query.where(segments, Segment.first_time.is_(None) | (Segment.first_time <= before.time))
    waiting: list[RowGroup] = []
    for run_id, first_row, file, last in db.session.execute(
        query.order_by(Segment.last_time.desc().nulls_first())
    ).all():
        while waiting and last and waiting[0].latest.time > last:
            yield heapq.heappop(waiting)
        with suppress(FileNotFoundError):
            for start, flows, first_time, last_time in _spans(files.path_of(file)):
                row = first_row + start
                ends = SearchCursor(first_time, run_id, row), SearchCursor(last_time, run_id, row + flows - 1)
                if ends[0] < before:
                    heapq.heappush(waiting, RowGroup(file, first_row, start, *ends))
    while waiting:
        yield heapq.heappop(waiting)


@lru_cache(maxsize=4096)
def _spans(path: Path) -> list[tuple[int, int, int, int]]:
    """Each row group's first row, size, earliest time and latest time. A stored file never changes."""
    groups = (
        (start, _times(batch)) for start, batch in FlowFileReader(path).groups(["time", "alert"]) if batch.num_rows
    )
    return [(start, len(times), int(times.min()), int(times.max())) for start, times in groups]


def _times(batch: pa.Table) -> np.ndarray:
    """A flow without a time goes with the earliest of its group, or last of all if none of them has one."""
    times = batch["time"].cast(pa.int64()) if "time" in batch.column_names else pa.nulls(batch.num_rows, pa.int64())
    return times.fill_null(pc.min(times).as_py() or 0).to_numpy()


def _earlier(places: np.ndarray, position: SearchCursor) -> np.ndarray:
    times, runs, rows, _ = places.T
    tie = (runs < position.run_id) | ((runs == position.run_id) & (rows < position.row))
    return (times < position.microseconds) | ((times == position.microseconds) & tie)


def _latest_first(places: np.ndarray) -> np.ndarray:
    return places[np.lexsort(places.T[2::-1])[::-1]]
