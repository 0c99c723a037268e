"""External sorting: records are sorted by end time on disk, and results are put back in input order."""

import weakref
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from tempfile import TemporaryFile

import numpy as np

from ml.flows.records import RECORD, join

RUN = 131_072
"""Records held in memory at a time."""
_PAGE = 512


class _SpillFile:
    """Records of one dtype, in a temporary file that is deleted with this object."""

    def __init__(self, kind: np.dtype) -> None:
        self._kind, self._file = kind, TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def _append(self, records: np.ndarray) -> int:
        """Return the position of the first."""
        offset = self._file.seek(0, 2)
        self._file.write(records.view(np.uint8).data)
        return offset // self._kind.itemsize

    def _load(self, position: int, count: int) -> np.ndarray:
        self._file.seek(position * self._kind.itemsize)
        return np.frombuffer(self._file.read(count * self._kind.itemsize), self._kind)


class EndTimeSorter(_SpillFile):
    """A merge sort by end time, with ties in input order. Add all the records, then iterate.

    Given `within`, they go by that field first.
    """

    def __init__(self, kind: np.dtype = RECORD, *, within: str | None = None) -> None:
        super().__init__(kind)
        self._keys = [*filter(None, [within]), "end", "row"]
        self._waiting: list[np.ndarray] = []
        self._pages: list[tuple[tuple[float, ...], int, int]] = []
        self.count = 0

    def add(self, records: np.ndarray) -> None:
        self.count += len(records)
        self._waiting.append(records)
        # Runs have a fixed size, so that the merged batches do not depend on how the input was cut.
        while sum(map(len, self._waiting)) >= RUN:
            self._write_run()

    def __iter__(self) -> Iterator[np.ndarray]:
        self._write_run()
        # Pages are read in the order of their first records. Whatever precedes the next page's first is then
        # complete, and at most one page of each run is left over.
        pages = sorted(self._pages)
        step = max(RUN // _PAGE, 1)
        held = np.empty(0, self._kind)
        for at in range(0, len(pages), step):
            held = _sorted([held, *(self._load(*page[1:]) for page in pages[at : at + step])], self._keys)
            ready = bisect_left(held, pages[at + step][0], key=self._key) if at + step < len(pages) else len(held)
            yield held[:ready]
            held = held[ready:]

    def _key(self, record: np.void) -> tuple[float, ...]:
        return tuple(record[name].item() for name in self._keys)

    def _write_run(self) -> None:
        waiting = join([np.empty(0, self._kind), *self._waiting])
        run, self._waiting = _sorted([waiting[:RUN]], self._keys[:-1]), [waiting[RUN:]]
        first = self._append(run)
        self._pages += [(self._key(run[at]), first + at, min(_PAGE, len(run) - at)) for at in range(0, len(run), _PAGE)]


def _sorted(parts: list[np.ndarray], keys: list[str]) -> np.ndarray:
    records = join(parts) if len(parts) > 1 else parts[0]
    return records.take(np.lexsort([records[name] for name in reversed(keys)]))


class RowSorter(_SpillFile):
    """Results with a `row` field, added in any order and then read back by rising ranges of rows."""

    def __init__(self, kind: np.dtype) -> None:
        super().__init__(kind)
        self._parts: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._held = np.empty(0, kind)
        self._next_block = 0

    def add(self, results: np.ndarray) -> None:
        blocks = results["row"] // RUN
        order = np.argsort(blocks, kind="stable")
        first = self._append(results.take(order))
        for block, at, count in zip(*np.unique(blocks[order], return_index=True, return_counts=True), strict=True):
            self._parts[int(block)].append((first + int(at), int(count)))

    def until(self, row: int) -> np.ndarray:
        """The results before a row that have not been read yet, in no particular order."""
        while self._next_block * RUN < row:
            parts = self._parts.pop(self._next_block, [])
            self._held = join([self._held, *(self._load(*part) for part in parts)])
            self._next_block += 1
        due = self._held["row"] < row
        results, self._held = self._held.compress(due), self._held.compress(~due)
        return results
