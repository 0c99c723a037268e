"""Events of any number, put in time order on disk."""

from collections import deque
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from ml.events.table import SCHEMA, filled_columns, with_all_columns

RUN = 131_072
"""Events held in memory at a time."""
_PAGE = 4096


class EventSorter:
    """Add all the events, and then read them by rising times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._held: list[pa.Table] = [SCHEMA.empty_table()]
        self._pages: list[tuple[int, int]] = []
        self._unread: deque[tuple[int, int]] | None = None

    def add(self, events: pa.Table) -> None:
        self._held.append(events.filter(events["time"].is_valid()) if events["time"].null_count else events)
        if sum(map(len, self._held)) >= RUN:
            self._write_run()

    def until(self, seconds: float) -> Iterator[pa.Table]:
        """Those up to a time that have not been read yet, in sorted parts. There is at least one part."""
        if self._unread is None:
            if self._pages:
                self._write_run()
            self._unread = deque(sorted(self._pages))
        limit = seconds * 1e6
        while True:
            # Pages are read in the order of their first events, so all that precedes the next page's is complete.
            for _ in range(RUN // _PAGE):
                if self._unread and self._unread[0][0] <= limit:
                    self._file.seek(self._unread.popleft()[1])
                    self._held.append(with_all_columns(pa.ipc.open_stream(self._file).read_all()))
            more = bool(self._unread) and self._unread[0][0] <= limit
            held = _sorted(self._held)
            ready = int(np.searchsorted(_times(held), self._unread[0][0] if more else limit, "right"))
            self._held = [held.slice(ready)]
            yield held.slice(0, ready)
            if not more:
                return

    def _write_run(self) -> None:
        run, self._held = _sorted(self._held), [SCHEMA.empty_table()]
        for at, first in zip(range(0, len(run), _PAGE), _times(run)[::_PAGE].tolist(), strict=True):
            self._pages.append((first, self._file.tell()))
            page = filled_columns(run.slice(at, _PAGE))
            with pa.ipc.new_stream(self._file, page.schema) as writer:
                writer.write_table(page)


def _sorted(parts: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(parts)
    if (np.diff(times := _times(table)) >= 0).all():
        return table
    # NumPy's stable sort is quick on the long sorted stretches that logs and pages have.
    return with_all_columns(filled_columns(table).take(np.argsort(times, kind="stable")))


def _times(events: pa.Table) -> np.ndarray:
    return events["time"].cast(pa.int64()).to_numpy()
