"""Runs one detector's rules over a stream."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ml.detection.contract import TRAFFIC_PATTERN, Detector, DetectorSettings, Finding
from ml.detection.inputs import Need
from ml.detection.policy import IncidentPolicy
from ml.detection.rules.related_flows import RelatedFlowFinder
from ml.detection.rules.rule import RelatedFlows, Rule
from ml.detection.rules.tracker import RuleTracker
from ml.detection.traffic_batch import Traffic
from ml.flows.records import FlowFlag, has, join

_RELATED_SCORE = 0.6
_OPEN_SECONDS = 3600.0
"""How long an open flow is remembered after its last snapshot, in case its end is never reported."""


def rule_detector(
    name: str,
    settings: type[DetectorSettings],
    policy: IncidentPolicy,
    rules: Callable[[Any], list[Rule]],
    related: RelatedFlows | None = None,
    *,
    needs: tuple[Need, ...] = (),
    engine: Callable[[Detector, list[Rule], RelatedFlows | None], Callable[[Traffic], Iterator[Finding]]] | None = None,
) -> Detector:
    """A detector of a traffic pattern. `rules` builds its rules from its settings."""
    return Detector(
        name,
        policy,
        settings,
        lambda own, chosen: (engine or RuleEngine)(own, rules(chosen), related),
        TRAFFIC_PATTERN,
        needs=needs,
    )


class RuleEngine:
    def __init__(self, detector: Detector, rules: list[Rule], related: RelatedFlows | None) -> None:
        self._detector = detector
        self.trackers = [RuleTracker(rule) for rule in rules]
        self._filters = [_RepeatFilter() for _ in rules]
        self._related = related and RelatedFlowFinder(related)

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        flows, matched = traffic.flows, [traffic.flows[:0]]
        eligible = ~has(flows, FlowFlag.REPLY | FlowFlag.TO_MANY)
        for tracker, repeats in zip(self.trackers, self._filters, strict=True):
            if tracker.rule.sampled != (traffic.coverage.sampling > 1):
                continue
            found, scores = tracker.add(flows.compress(repeats.first(traffic, eligible & tracker.rule.selects(flows))))
            matched.append(found)
            yield self._detector.finding(found, scores)
        if self._related:
            spec = self._related.spec
            candidates = flows.compress(spec.selects(flows) & (spec.overrules | ~has(flows, FlowFlag.OPEN)))
            found = self._related.add(candidates, join(matched), traffic.now)
            yield self._detector.finding(found, _RELATED_SCORE, indirect=not spec.overrules)


class _RepeatFilter:
    """The open flows that a rule has taken, so that it passes over their later snapshots and their ends."""

    def __init__(self) -> None:
        self._rows, self._seen = np.empty(0, np.int64), np.empty(0)

    def first(self, traffic: Traffic, selected: np.ndarray) -> np.ndarray:
        """Which of the selected flows the rule has not taken before."""
        rows, is_open = traffic.flows["row"], has(traffic.flows, FlowFlag.OPEN)
        if len(self._rows):
            at = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
            taken = self._rows[at] == rows
            self._seen[at[taken]] = np.where(is_open[taken], traffic.now, -np.inf)
            kept = self._seen > traffic.now - _OPEN_SECONDS
            self._rows, self._seen, selected = self._rows[kept], self._seen[kept], selected & ~taken
        new = np.sort(rows[selected & is_open])
        at = np.searchsorted(self._rows, new)
        self._rows, self._seen = np.insert(self._rows, at, new), np.insert(self._seen, at, traffic.now)
        return selected
