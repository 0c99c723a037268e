"""Many windows of flows at once, with the measures that conditions are written in."""

from functools import cached_property

import numpy as np

from ml.flows.hash_keys import key_of, number
from ml.flows.records import FlowFlag

MIN_HISTORY = 300.0
"""The seconds of history after which a key has a past to be compared with."""


class Windows:
    """Windows of one size. A field, such as `windows["start"]`, has a row for each, with the oldest flow first."""

    def __init__(
        self, log: np.ndarray, states: np.ndarray, order: np.ndarray, depths: np.ndarray, places: np.ndarray, size: int
    ) -> None:
        """`order` lists the log key by key, `depths` counts each entry's predecessors, and windows end at `places`."""
        self.log, self._states, self._order, self._depths = log, states, order, depths
        self.places, self.size = places, size
        self.index = order[places[:, None] + np.arange(1 - size, 1)]
        self._fields: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._fields:
            self._fields[name] = self.log[name][self.index]
        return self._fields[name]

    def where(self, chosen: np.ndarray) -> "Windows":
        if chosen.all():
            return self
        return Windows(self.log, self._states, self._order, self._depths, self.places[chosen], self.size)

    def earlier(self, name: str, count: int) -> np.ndarray:
        """A field of some flows before each window, with the oldest repeated where there are fewer."""
        back = np.minimum(np.arange(self.size, self.size + count), self._depths[self.places, None])
        return self.log[name][self._order[self.places[:, None] - back]]

    def last(self, name: str) -> np.ndarray:
        """A field of each window's newest flow, for those that its key fixes."""
        return self.log[name][self.index[:, -1]]

    def has(self, flags: int) -> np.ndarray:
        return self["flags"] & flags != 0

    def share(self, flags: int) -> np.ndarray:
        return self.has(flags).mean(axis=1)

    def distinct(self, name: str) -> np.ndarray:
        return distinct(self[name])

    @cached_property
    def durations(self) -> np.ndarray:
        return self["end"] - self["start"]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.sort(self["start"], axis=1)

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.diff(self.starts, axis=1)

    @cached_property
    def tick(self) -> np.ndarray:
        """The step of the source's clock: a minute, a second or next to nothing."""
        ends = self.starts[:, [0, self.size // 3, self.size // 2, -1]]
        return np.select([(ends % 60 == 0).all(axis=1), (ends % 1 == 0).all(axis=1)], [60.0, 1.0], 1e-6)

    @cached_property
    def rate(self) -> np.ndarray:
        """Flows begun a second, over the middle half of the window so that outliers do not count."""
        low, high = self.size // 4, self.size - 1 - self.size // 4
        middle = self.starts[:, high] - self.starts[:, low]
        whole = self.starts[:, -1] - self.starts[:, 0]
        return np.where(self.tick < 1, (high - low) / (middle + 1e-6), self.size / np.maximum(whole, self.tick))

    @cached_property
    def overlap(self) -> np.ndarray:
        """How many of the flows were open at a time, on average."""
        return self.durations.sum(axis=1) / np.maximum(self["end"].max(axis=1) - self.starts[:, 0], self.tick)

    @cached_property
    def one_sided(self) -> np.ndarray:
        """Where the server's side is missing, so that its sizes say nothing."""
        return self.share(FlowFlag.SILENT) > 0.9

    @cached_property
    def past_seconds(self) -> np.ndarray:
        """How long the key was in use before the window."""
        first = self.index[:, 0]
        return self.log["end"][first] - self._states["since"][first]

    def surges(self, factor: float, min_history: float = MIN_HISTORY) -> np.ndarray:
        """Where flows come this many times faster than in the key's past, or it has no past."""
        usual = self._states["ordinal"][self.index[:, 0]] / np.maximum(self.past_seconds, 1)
        overall = self.size / np.maximum(self.starts[:, -1] - self.starts[:, 0], self.tick)
        return (self.past_seconds < min_history) | (overall >= factor * usual)


def median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=1)[:, values.shape[1] // 2]


def distinct(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values, axis=1)
    return 1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1)


def frequent(values: np.ndarray, times: int) -> np.ndarray:
    """Which values come at least so many times in their row."""
    numbers, _ = number(key_of(values.ravel(), np.repeat(np.arange(len(values)), values.shape[1])), 0)
    return (np.bincount(numbers)[numbers] >= times).reshape(values.shape)


def near_median(values: np.ndarray, within: float, slack: float | np.ndarray = 0.0) -> np.ndarray:
    """Which values are no further from their row's median than a fraction of it, plus some slack."""
    middle = median(values)
    return np.abs(values - middle[:, None]) <= (within * middle + slack)[:, None]


def alike(values: np.ndarray, within: float, slack: float | np.ndarray = 0.0) -> np.ndarray:
    """The share of each row that is near its median."""
    return near_median(values, within, slack).mean(axis=1)
