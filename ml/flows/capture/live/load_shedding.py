"""What a capture that cannot keep up leaves undone, so that it need not lose packets."""

import threading
import time
from enum import IntEnum
from typing import NamedTuple


class Work(IntEnum):
    """The least useful comes first."""

    KEPT_PACKETS = 1
    LONG_FLOW_EVENTS = 2
    EVENTS = 3
    MODEL = 4


_SHED_AT = {Work.KEPT_PACKETS: 0.4, Work.LONG_FLOW_EVENTS: 0.5, Work.EVENTS: 0.6, Work.MODEL: 0.7}
"""How full a queue is when each is given up."""
CALM_SECONDS = 5.0
"""After this long without need, the most useful of the work that was given up is done again."""
EPISODE_GAP_SECONDS = 300.0


class Episode(NamedTuple):
    """A time in which some work was left undone, with no longer pause than `EPISODE_GAP_SECONDS`."""

    work: Work
    first: float
    last: float
    skipped: int
    """Flows for the model, and otherwise packets."""


class LoadShedder:
    """Each stage says how full its queue is, and asks before it does work that can be spared. Any thread may call."""

    def __init__(self) -> None:
        self._level, self._needed = 0, 0.0
        self._episodes: dict[Work, Episode] = {}
        self._lock = threading.Lock()

    @property
    def episodes(self) -> list[Episode]:
        """The latest of each kind of work."""
        with self._lock:
            return sorted(self._episodes.values())

    def observe(self, fill: float, most: Work = Work.MODEL) -> None:
        """`most` is the most useful work whose loss would help this queue."""
        level, now = min(sum(fill >= limit for limit in _SHED_AT.values()), most), time.monotonic()
        with self._lock:
            if level >= self._level or now - self._needed > CALM_SECONDS:
                self._level, self._needed = max(level, self._level - 1), now

    def is_shed(self, work: Work) -> bool:
        return self._level >= work

    def skips(self, work: Work, amount: int) -> bool:
        """Whether to leave this much of some work undone. If so, it is recorded."""
        if is_shed := self.is_shed(work):
            self.record(work, amount)
        return is_shed

    def record(self, work: Work, amount: int) -> None:
        if not amount:
            return
        now = time.time()
        with self._lock:
            episode = self._episodes.get(work)
            if episode is None or now - episode.last > EPISODE_GAP_SECONDS:
                episode = Episode(work, now, now, 0)
            self._episodes[work] = episode._replace(last=now, skipped=episode.skipped + amount)
