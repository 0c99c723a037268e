"""Runs every enabled behaviour over one stream of records."""

from dataclasses import dataclass

import numpy as np
from ml.detection.contract import DetectorSettings

from ml.detection.registry import DETECTORS
from ml.detection.rules.related_flows import RelatedFlowFinder
from ml.detection.rules.tracker import RuleTracker
from ml.detection.settings import BehaviourSettings
from ml.flows.records import RECORD, Trait, has, join

CLAIM = np.dtype([("row", "i8"), ("score", "f4"), ("behaviour", "i2"), ("indirect", "i2")])
"""A flow that a behaviour blames, by itself or as aftermath. The behaviour is its place in the registry."""

_AFTERMATH_SCORE = 0.6
_RULES_EACH = 4
_RECENT = 2000


def strongest(claims: np.ndarray) -> np.ndarray:
    """The position of one claim for each flow: direct before indirect, then by the registry's order."""
    order = np.lexsort((-claims["score"], claims["behaviour"], claims["indirect"], claims["row"]))
    rows = claims["row"][order]
    first = np.ones(len(rows), bool)
    first[1:] = rows[1:] != rows[:-1]
    return order[first]


@dataclass
class _Running:
    tuning: DetectorSettings
    trackers: list[RuleTracker]
    gatherer: RelatedFlowFinder | None


class Watch:
    """The state of all behaviours."""

    def __init__(self, settings: BehaviourSettings) -> None:
        self._running: dict[int, _Running] = {}
        self._worked = self._unheard = 0.0
        self.tune(settings)

    def __len__(self) -> int:
        """The records that the rules hold."""
        return sum(len(tracker) for running in self._running.values() for tracker in running.trackers)

    def tune(self, settings: BehaviourSettings) -> None:
        """Apply settings. A behaviour whose own settings are unchanged keeps what it has seen."""
        for place, behaviour in enumerate(DETECTORS):
            tuning = getattr(settings, behaviour.setting)
            if place not in self._running or self._running[place].tuning != tuning:
                tuning = tuning.model_copy(deep=True)
                trackers = [RuleTracker(rule) for rule in behaviour.rules(tuning) if tuning.enabled]
                gatherer = RelatedFlowFinder(behaviour.aftermath) if behaviour.aftermath and trackers else None
                self._running[place] = _Running(tuning, trackers, gatherer)

    def add(
        self, records: np.ndarray, seen: np.ndarray | None = None, now: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take records with hosts and times, in order of their ends; return those now blamed, and a claim for each.

        `seen` has, for each record, a bit for every rule that took a snapshot of the same flow. Those rules pass it
        over, and the bits of the rules that take it now are set.
        """
        blamed, claims = [np.empty(0, RECORD)], [np.empty(0, CLAIM)]
        if not len(records):
            return blamed[0], claims[0]
        now = records["end"][-1] if now is None else now
        self._mark_one_sided(records)
        eligible = ~has(records, Trait.REPLY | Trait.TO_MANY)
        for place, running in self._running.items():
            first = len(blamed)
            for index, tracker in enumerate(running.trackers):
                watched = eligible & tracker.rule.watches(records)
                if seen is not None:
                    bit = np.uint64(1 << (place * _RULES_EACH + index))
                    watched &= seen & bit == 0
                    seen[watched] |= bit
                found, scores = tracker.add(records.compress(watched))
                blamed.append(found)
                claims.append(_claims(found, place, scores, indirect=False))
            if running.gatherer:
                aftermath = running.gatherer.aftermath
                included = aftermath.includes(records) & (aftermath.overrules | ~has(records, Trait.OPEN))
                found = running.gatherer.add(records.compress(included), join(blamed[first:]), now)
                blamed.append(found)
                claims.append(_claims(found, place, _AFTERMATH_SCORE, indirect=not aftermath.overrules))
        everything = join(claims)
        chosen = strongest(everything)
        return join(blamed).take(chosen), everything.take(chosen)

    def _mark_one_sided(self, records: np.ndarray) -> None:
        """Learn whether the sensor sees replies, from the connections that evidently worked."""
        worked = (records["traits"] & (Trait.OPENED | Trait.FAILED) == Trait.OPENED) & (records["src_packets"] > 0)
        fading = _RECENT / max(self._worked, _RECENT)
        self._worked = self._worked * fading + np.count_nonzero(worked)
        self._unheard = self._unheard * fading + np.count_nonzero(worked & has(records, Trait.SILENT))
        if self._unheard > self._worked / 2:
            records["traits"] |= Trait.ONE_SIDED


def _claims(records: np.ndarray, behaviour: int, scores: np.ndarray | float, *, indirect: bool) -> np.ndarray:
    claims = np.empty(len(records), CLAIM)
    claims["row"], claims["score"] = records["row"], scores
    claims["behaviour"], claims["indirect"] = behaviour, indirect
    return claims
