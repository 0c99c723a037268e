"""Events of any number, put in time order on disk."""

from collections import deque
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from ml.events.table import filled_columns, no_events, with_all_columns

RUN = 131_072
"""Events held in memory at a time."""
_PAGE = 4096
_MOST_OVERLAP = 3
"""A run is written as it came, as most of a log can be, if no more of its pages than this share any moment."""


class OrderedEvents(NamedTuple):
    """Some events, and their time order. Few readers need every column in that order, which takes long to copy."""

    table: pa.Table
    """It may lack the columns that are null throughout."""
    order: np.ndarray

    def sorted(self) -> pa.Table:
        return with_all_columns(self.table.take(self.order)) if len(self.order) else no_events()


class _Page(NamedTuple):
    first: int
    offset: int
    size: int
    schema: pa.Schema


class EventSorter:
    """Add all the events, and then read them by rising times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._held: list[pa.Table] = []
        self._pages: list[_Page] = []
        self._unread: deque[_Page] | None = None

    def add(self, events: pa.Table) -> None:
        timed = events.filter(events["time"].is_valid()) if events["time"].null_count else events
        self._held += [filled_columns(timed)] if len(timed) else []
        if sum(map(len, self._held)) >= RUN:
            self._write_run()

    def until(self, seconds: float) -> Iterator[OrderedEvents]:
        """Those up to a time that have not been read yet, in parts. There is at least one part."""
        if self._unread is None:
            if self._pages and self._held:
                self._write_run()
            self._unread = deque(sorted(self._pages, key=lambda page: page.first))
        limit = seconds * 1e6
        while True:
            # Pages are read in the order of their first events, so all that precedes the next page's is complete.
            for _ in range(RUN // _PAGE):
                if self._unread and self._unread[0].first <= limit:
                    self._held.append(self._load(self._unread.popleft()))
            more = bool(self._unread) and self._unread[0].first <= limit
            ready = self._take_held(self._unread[0].first if more else limit)
            yield OrderedEvents(ready, np.argsort(_times(ready), kind="stable"))
            if not more:
                return

    def _take_held(self, limit: float) -> pa.Table:
        held, self._held, ready = self._held, [], list[pa.Table]()
        for part in held:
            due = _times(part) <= limit
            for chosen, parts in ((due, ready), (~due, self._held)):
                if chosen.any():
                    parts.append(part if chosen.all() else part.filter(chosen))
        return _joined(ready)

    def _write_run(self) -> None:
        run, self._held = _joined(self._held), []
        times, starts = _times(run), np.arange(0, len(run), _PAGE)
        if _overlap(np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)) > _MOST_OVERLAP:
            # NumPy's stable sort is quick on the long sorted stretches that logs have.
            order = np.argsort(times, kind="stable")
            run, times = run.take(order), times[order]
        schemas: dict[tuple[str, ...], pa.Schema] = {}
        for at, first in zip(starts.tolist(), np.minimum.reduceat(times, starts).tolist(), strict=True):
            (page,) = filled_columns(run.slice(at, _PAGE)).combine_chunks().to_batches()
            schema, offset = schemas.setdefault(tuple(page.schema.names), page.schema), self._file.tell()
            self._pages.append(_Page(first, offset, self._file.write(page.serialize()), schema))

    def _load(self, page: _Page) -> pa.Table:
        self._file.seek(page.offset)
        return pa.Table.from_batches([pa.ipc.read_record_batch(self._file.read(page.size), page.schema)])


def _overlap(firsts: np.ndarray, lasts: np.ndarray) -> int:
    """The most spans of time that share a moment."""
    return int((np.arange(1, len(firsts) + 1) - np.searchsorted(np.sort(lasts), np.sort(firsts))).max())


def _joined(parts: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(parts, promote_options="default") if parts else no_events()


def _times(events: pa.Table) -> np.ndarray:
    return events["time"].to_numpy().view(np.int64)
