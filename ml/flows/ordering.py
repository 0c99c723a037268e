"""Records of any number put in time order on disk, and results put back in input order."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np

from ml.flows.records import RECORD, join

RUN = 131_072
"""Records held in memory at a time."""
_PAGE = 512


def _append(file: IO[bytes], records: np.ndarray) -> int:
    offset = file.seek(0, 2)
    file.write(records.view(np.uint8).data)
    return offset


def _load(file: IO[bytes], offset: int, count: int, kind: np.dtype) -> np.ndarray:
    file.seek(offset)
    return np.frombuffer(file.read(count * kind.itemsize), kind)


class EndOrder:
    """A merge sort by end time, with ties in input order. Add all the records, then iterate."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._waiting: list[np.ndarray] = []
        self._pages: list[tuple[float, int, int, int]] = []
        self.count = 0

    def add(self, records: np.ndarray) -> None:
        self.count += len(records)
        self._waiting.append(records)
        if sum(map(len, self._waiting)) >= RUN:
            self._write_run()

    def __iter__(self) -> Iterator[np.ndarray]:
        self._write_run()
        # Pages are read in the order of their first records. Whatever precedes the next page's first is then
        # complete, and at most one page of each run is left over.
        pages = sorted(self._pages)
        step = max(RUN // _PAGE, 1)
        held = np.empty(0, RECORD)
        for at in range(0, len(pages), step):
            held = join([held, *(_load(self._file, *page[2:], RECORD) for page in pages[at : at + step])])
            held = held.take(np.lexsort((held["row"], held["end"])))
            ready = len(held)
            if at + step < len(pages):
                end, row, _, _ = pages[at + step]
                ready = int(np.sum((held["end"] < end) | (held["end"] == end) & (held["row"] < row)))
            yield held[:ready]
            held = held[ready:]

    def _write_run(self) -> None:
        run = join([np.empty(0, RECORD), *self._waiting])
        run, self._waiting = run.take(np.argsort(run["end"], kind="stable")), []
        offset = _append(self._file, run)
        for at in range(0, len(run), _PAGE):
            size = min(_PAGE, len(run) - at)
            self._pages.append((float(run["end"][at]), int(run["row"][at]), offset + at * RECORD.itemsize, size))


class RowOrder:
    """Results with a `row` field, added in any order and then read back by rising ranges of rows."""

    def __init__(self, file: IO[bytes], kind: np.dtype) -> None:
        self._file, self._kind = file, kind
        self._parts: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._held = np.empty(0, kind)
        self._next_block = 0

    def add(self, results: np.ndarray) -> None:
        blocks = results["row"] // RUN
        order = np.argsort(blocks, kind="stable")
        offset = _append(self._file, results.take(order))
        for block, at, count in zip(*np.unique(blocks[order], return_index=True, return_counts=True), strict=True):
            self._parts[int(block)].append((offset + int(at) * self._kind.itemsize, int(count)))

    def until(self, row: int) -> np.ndarray:
        """The results before a row that have not been read yet, in no particular order."""
        while self._next_block * RUN < row:
            parts = self._parts.pop(self._next_block, [])
            self._held = join([self._held, *(_load(self._file, *part, self._kind) for part in parts)])
            self._next_block += 1
        due = self._held["row"] < row
        results, self._held = self._held.compress(due), self._held.compress(~due)
        return results
