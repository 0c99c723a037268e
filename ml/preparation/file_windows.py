"""The exact windows of a whole file, whatever order its flows are in. They are kept on disk, to bound memory."""

import weakref
from collections.abc import Iterable, Sequence
from tempfile import TemporaryFile

import numpy as np

from ml.flows.external_sort import EndTimeSorter, RowSorter
from ml.flows.records import join
from ml.preparation.encoding import EncodedFeature
from ml.preparation.windows import ABSENT, HOST_END, LENGTH, FlowWindows, Timeline

MAX_MAPPED = 131_072
"""How many flows' values may be mapped into memory at a time."""
_PLACED = np.dtype([*HOST_END.descr, ("row", "i8")])
_EARLIER = np.dtype([("row", "i8"), ("earlier", "i8", LENGTH - 1)])


class FileWindows:
    def __init__(self, features: Sequence[EncodedFeature], parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """`parts` gives the places and the values of all the flows, batch by batch."""
        self._features, self._flows, self._taken = features, 0, 0
        self._values, self._earlier = TemporaryFile(), RowSorter(_EARLIER)  # noqa: SIM115
        weakref.finalize(self, self._values.close)
        ordered = EndTimeSorter(_PLACED, within="host")
        for places, values in parts:
            placed = np.empty(len(places), _PLACED)
            placed[["host", "end"]], placed["row"] = places, self._flows + np.arange(len(places))
            ordered.add(placed.compress(~np.isnan(places["end"])))
            self._values.write(values.tobytes())
            self._flows += len(places)
        self._values.flush()

        before = np.empty(0, _PLACED)
        for placed in ordered:
            both, found = join([before, placed]), np.empty(len(placed), _EARLIER)
            earlier = Timeline(both).earlier(np.arange(len(before), len(both)))
            found["row"], found["earlier"] = placed["row"], np.where(earlier == ABSENT, ABSENT, both["row"][earlier])
            self._earlier.add(found)
            before = both[1 - LENGTH :]

    def following(self, count: int) -> FlowWindows:
        """The windows of the next flows."""
        first, self._taken = self._taken, self._taken + count
        found, earlier = self._earlier.until(self._taken), np.full((count, LENGTH - 1), ABSENT)
        earlier[found["row"] - first] = found["earlier"]
        present = earlier != ABSENT
        rows, earlier[present] = np.unique(earlier[present], return_inverse=True)
        stretches = np.split(rows, np.flatnonzero(np.diff(rows // MAX_MAPPED)) + 1)
        return FlowWindows(self._features, np.concatenate([self._read(each) for each in stretches]), earlier)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        # A long-lived memory map would keep every page that it had touched resident.
        return np.memmap(self._values, np.float32, "r", shape=(self._flows, len(self._features)))[rows]
