"""Finds the flows that detectors' assessments describe, so that a detector need not keep them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ml.detection.contract import Finding, channel_keys, pair_keys
from ml.flows.hash_keys import among

MOST_ASSESSMENTS = 20_000
MOST_KEYS = 20_000
"""Of one assessment."""
_SLACK_SECONDS = 5.0


class FlowMatcher:
    """The latest assessment under each key, with the flow keys of all its versions."""

    def __init__(self) -> None:
        self._findings: dict[tuple[str, str], tuple[Finding, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self._findings)

    def add(self, finding: Finding) -> tuple[str, str]:
        assert finding.assessment
        name, keys = (finding.detector.id, finding.assessment.key), np.asarray(finding.assessment.flow_keys, np.uint64)
        if earlier := self._findings.pop(name, None):
            keys = np.union1d(keys, earlier[1]) if len(earlier[1]) < MOST_KEYS else np.append(keys, earlier[1])
        self._findings[name] = finding, keys[:MOST_KEYS]
        if len(self._findings) > MOST_ASSESSMENTS:
            del self._findings[next(iter(self._findings))]
        return name

    def forget(self, before: float) -> None:
        self._findings = {
            name: each
            for name, each in self._findings.items()
            if each[0].assessment and each[0].assessment.last_seen + each[0].policy.pause >= before
        }

    def findings(self, flows: np.ndarray, only: Iterable[tuple[str, str]] | None = None) -> Iterator[Finding]:
        """A finding for each assessment, or each of those named, that describes some of these flows."""
        chosen = [self._findings[name] for name in (self._findings if only is None else only) if name in self._findings]
        if not (chosen and len(flows)):
            return
        wanted = np.concatenate([keys for _, keys in chosen])
        hosts = flows["src"], flows["dst"]
        keys = np.concatenate([flows["connection"], pair_keys(*hosts), channel_keys(*hosts, flows["port"])])
        hits = np.flatnonzero(among(keys, wanted))
        hits = hits[np.argsort(keys[hits])]
        low, high = (np.searchsorted(keys[hits], wanted, side) for side in ("left", "right"))
        bounds = np.cumsum([0, *(len(keys) for _, keys in chosen)])
        for place in np.unique(np.searchsorted(bounds, np.flatnonzero(high > low), "right") - 1):
            finding, own = chosen[place][0], slice(bounds[place], bounds[place + 1])
            assert finding.assessment
            sizes = high[own] - low[own]
            at = np.repeat(low[own] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
            found = flows.take(np.unique(hits[at] % len(flows)))
            during = (found["end"] >= finding.assessment.first_seen - _SLACK_SECONDS) & (
                found["start"] <= finding.assessment.last_seen + _SLACK_SECONDS
            )
            if during.any():
                matched = finding.detector.finding(found.compress(during), finding.assessment.score)
                yield replace(matched, assessment=finding.assessment)
