"""Runs every enabled behaviour over one stream of records."""

from collections.abc import Iterator

import numpy as np

from ml.behaviours.registry import BEHAVIOURS
from ml.behaviours.settings import BehaviourSettings, Tuning
from ml.behaviours.tracker import Tracker
from ml.flows.records import Trait, has

_RULES_EACH = 4
_RECENT = 2000


class Sides:
    """Learns whether the sensor sees replies, from the connections that evidently worked."""

    def __init__(self) -> None:
        self._worked = self._unheard = 0.0

    def learn(self, records: np.ndarray) -> None:
        worked = records["traits"] & (Trait.OPENED | Trait.FAILED) == Trait.OPENED
        fading = _RECENT / max(self._worked, _RECENT)
        self._worked = self._worked * fading + np.count_nonzero(worked)
        self._unheard = self._unheard * fading + np.count_nonzero(worked & has(records, Trait.SILENT))

    def mark(self, records: np.ndarray) -> None:
        if self._unheard > self._worked / 2:
            records["traits"] |= Trait.ONE_SIDED


class Watch:
    """The trackers of all behaviours."""

    def __init__(self, settings: BehaviourSettings) -> None:
        self._tuned: dict[int, tuple[Tuning, list[Tracker]]] = {}
        self._sides = Sides()
        self.tune(settings)

    def __len__(self) -> int:
        """The records held."""
        return sum(len(tracker) for _, trackers in self._tuned.values() for tracker in trackers)

    def tune(self, settings: BehaviourSettings) -> None:
        """Apply settings. A behaviour whose own settings are unchanged keeps what it has seen."""
        for place, behaviour in enumerate(BEHAVIOURS):
            tuning = getattr(settings, behaviour.setting).model_copy(deep=True)
            if place not in self._tuned or self._tuned[place][0] != tuning:
                self._tuned[place] = tuning, [Tracker(rule) for rule in behaviour.rules(tuning) if tuning.enabled]

    def add(self, records: np.ndarray, seen: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Take records with hosts and times, and yield a behaviour's place, the records it now blames and their scores.

        `seen` has, for each record, a bit for every rule that took a snapshot of the same flow. Those rules pass it
        over, and the bits of the rules that take it now are set.
        """
        self._sides.learn(records)
        self._sides.mark(records)
        eligible = ~has(records, Trait.REPLY | Trait.TO_MANY)
        for place, (_, trackers) in self._tuned.items():
            for index, tracker in enumerate(trackers):
                watched = eligible & tracker.rule.watches(records)
                if seen is not None:
                    bit = np.uint64(1 << (place * _RULES_EACH + index))
                    watched &= seen & bit == 0
                    seen[watched] |= bit
                found, scores = tracker.add(records.compress(watched))
                if len(found):
                    yield place, found, scores
