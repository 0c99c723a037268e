"""Reading stored flows or events by the time at which they began, the latest first.

Flows are stored as they end, and the files of different sources overlap in time. So row groups are read in the order
of their latest row, and a match is given out only when no unread group can hold a later one.
"""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from app.store import files
from app.store.database import db

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_LISTED_FIRST = 200


class SearchCursor(NamedTuple):
    """A row's place in the order."""

    key: int
    """Its time in microseconds, or what else the rows are sorted by."""
    owner: int
    """What `row` is counted in: a flow's run, or an event's file."""
    row: int

    @property
    def time(self) -> datetime:
        return _EPOCH + self.key * _MICROSECOND


def key_of(moment: datetime | None) -> int:
    return (moment - _EPOCH) // _MICROSECOND if moment else 0


END = SearchCursor(10**17, 0, 0)
"""Later than any row."""


class SearchedFile(NamedTuple):
    owner: int
    run_id: int
    first_row: int
    name: str
    first_time: datetime | None
    last_time: datetime | None


Spans = list[tuple[int, int, int, int]]
"""For each row group of a file: its first row, its size, and its earliest and latest time."""


@dataclass(frozen=True)
class RowGroup:
    file: SearchedFile
    number: int
    start: int
    """The file's row at which the group starts."""
    earliest: SearchCursor
    latest: SearchCursor

    def __len__(self) -> int:
        return self.latest.row - self.earliest.row + 1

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

    def add(self, group: RowGroup, rows: np.ndarray, keys: np.ndarray, before: SearchCursor, limit: int) -> None:
        """Keep those of a group's rows that may be among the `limit` with the largest keys below `before`."""
        if len(self.places) > limit:
            contenders = keys >= self.places[:, 0].min()
            rows, keys = rows[contenders], keys[contenders]
        if len(rows):
            parts = (keys, group.file.owner, rows + group.earliest.row, len(self.groups))
            places = np.column_stack(np.broadcast_arrays(*parts))
            self.places = np.concatenate([self.places, places[_earlier(places, before)]])
            self.groups.append(group)
        if len(self.places) > 2 * limit:
            self.places = _largest_first(self.places)[: limit + 1]

    def cut(self, limit: int) -> "Matches":
        self.places = _largest_first(self.places)
        if len(self.places) > limit:
            self.places, self.next = self.places[:limit], SearchCursor(*self.places[limit - 1, :3].tolist())
        return self


def latest_matches(
    groups: Iterable[RowGroup],
    match: Callable[[RowGroup], tuple[np.ndarray, np.ndarray]],
    before: SearchCursor,
    limit: int,
    seconds: float,
) -> Matches:
    """The latest matches before a position, as many as the time allows. `match` gives a group's rows and times."""
    found, deadline = Matches(), None
    for group in groups:
        # Groups that reach past `before` do not count against the time, so that every page gets further than the last.
        if group.latest < before:
            unread = group.latest._replace(row=group.latest.row + 1)
            settled = ~_earlier(found.places, unread)
            if settled.sum() > limit or (deadline and time.monotonic() > deadline):
                found.places, found.next = found.places[settled], unread
                break
            deadline = deadline or time.monotonic() + seconds
        found.add(group, *match(group), before, limit)
    return found.cut(limit)


def latest_files(query: sa.Select[*tuple[Any, ...]]) -> Iterator[SearchedFile]:
    """Of a query for the fields of `SearchedFile`. Most searches end in the first few, so the rest are listed later."""
    last_time = query.selected_columns.last_time
    query = query.order_by(None).order_by(last_time.desc().nulls_first())
    timed = query.with_only_columns(last_time).where(last_time.is_not(None))
    boundary = db.session.scalar(timed.offset(_LISTED_FIRST).limit(1))
    for part in (last_time.is_(None) | (last_time > boundary), last_time <= boundary) if boundary else (sa.true(),):
        yield from map(SearchedFile._make, db.session.execute(query.where(part)).all())


def row_groups(
    stored: Iterable[SearchedFile], spans: Callable[[Path], Spans], before: SearchCursor
) -> Iterator[RowGroup]:
    """In the order of their latest row, as the files must be. A file is opened only when it may hold the next group."""
    waiting: list[RowGroup] = []
    for file in stored:
        while waiting and file.last_time and waiting[0].latest.time > file.last_time:
            yield heapq.heappop(waiting)
        # Retention may delete a file at any moment.
        with suppress(FileNotFoundError):
            for number, (start, size, first, last) in enumerate(spans(files.path_of(file.name))):
                row = file.first_row + start
                ends = SearchCursor(first, file.owner, row), SearchCursor(last, file.owner, row + size - 1)
                if ends[0] < before:
                    heapq.heappush(waiting, RowGroup(file, number, start, *ends))
    while waiting:
        yield heapq.heappop(waiting)


def _earlier(places: np.ndarray, position: SearchCursor) -> np.ndarray:
    keys, owners, rows, _ = places.T
    tie = (owners < position.owner) | ((owners == position.owner) & (rows < position.row))
    return (keys < position.key) | ((keys == position.key) & tie)


def _largest_first(places: np.ndarray) -> np.ndarray:
    return places[np.lexsort(places.T[2::-1])[::-1]]
