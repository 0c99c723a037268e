"""Counts that stay small however many flows they cover, and that can be added together."""

import numpy as np

MOST_VALUES = 2_000_000
MOST_BINS = 48


class ValueCounter:
    """How often each value came. Exact up to `MOST_VALUES` distinct values, past which the rarest are forgotten."""

    def __init__(self) -> None:
        self.values = np.empty(0, np.uint64)
        self.counts = np.empty(0, np.int64)
        self._forgotten = 0

    def __len__(self) -> int:
        return len(self.values) + self._forgotten

    def add(self, values: np.ndarray) -> None:
        self._add_counted(*np.unique(values.astype(np.uint64), return_counts=True))

    def merge(self, other: "ValueCounter") -> None:
        self._forgotten += other._forgotten
        self._add_counted(other.values, other.counts)

    def covers(self, other: "ValueCounter") -> bool:
        """Whether every value of another counter is in this one."""
        at = np.searchsorted(self.values, other.values)
        return bool((at < len(self.values)).all() and (self.values[at] == other.values).all())

    def top(self, most: int) -> tuple[list[int], list[int]]:
        """The most frequent values and their counts, with ties in order of value."""
        best = self._best(most)
        best = best[np.argsort(-self.counts[best], kind="stable")]
        return self.values[best].tolist(), self.counts[best].tolist()

    def _best(self, most: int) -> np.ndarray:
        if len(self.counts) <= most:
            return np.arange(len(self.counts))
        least = np.partition(self.counts, -most)[-most]
        chosen = self.counts > least
        chosen[np.flatnonzero(self.counts == least)[: most - chosen.sum()]] = True
        return np.flatnonzero(chosen)

    def _add_counted(self, values: np.ndarray, counts: np.ndarray) -> None:
        if not len(self.values):
            self.values, self.counts = values, counts
            return
        at = np.searchsorted(self.values, values)
        known = self.values.take(at, mode="clip") == values
        self.counts[at[known]] += counts[known]
        if not known.all():
            self.values = np.insert(self.values, at[~known], values[~known])
            self.counts = np.insert(self.counts, at[~known], counts[~known])
        if len(self.values) > MOST_VALUES:
            kept = self._best(MOST_VALUES // 2)
            self._forgotten += len(self.values) - len(kept)
            self.values, self.counts = self.values[kept], self.counts[kept]


class TimeHistogram:
    """Flows over time, in bins whose width in seconds doubles until `MOST_BINS` of them cover it all."""

    def __init__(self) -> None:
        self._shift = 0
        self._first = 0
        self._counts = np.empty(0, np.int64)

    def add(self, seconds: np.ndarray, counts: np.ndarray | None = None, least_shift: int = 0) -> None:
        if not len(seconds):
            return
        own, own_counts = self.bins()
        times = np.concatenate([own, np.floor(seconds).astype(np.int64)])
        weights = np.concatenate([own_counts, np.ones(len(seconds)) if counts is None else counts])
        first, last = int(times.min()), int(times.max())
        self._shift = max(self._shift, least_shift)
        while (last >> self._shift) - (first >> self._shift) >= MOST_BINS:
            self._shift += 1
        self._first = first >> self._shift
        self._counts = np.bincount((times >> self._shift) - self._first, weights).astype(np.int64)

    def merge(self, other: "TimeHistogram") -> None:
        self.add(*other.bins(), least_shift=other._shift)

    def bins(self) -> tuple[np.ndarray, np.ndarray]:
        """When each bin begins, and its flows."""
        return (self._first + np.arange(len(self._counts))) << self._shift, self._counts
