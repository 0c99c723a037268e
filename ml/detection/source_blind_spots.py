"""Which detectors cannot work on a source, so that no incidents is never taken for an all-clear."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ml.detection.contract import Detector
from ml.detection.registry import DETECTORS
from ml.flows.coverage import Coverage


def blind_spots(
    coverage: Coverage, event_kinds: Collection[str] | None, detectors: Iterable[Detector] = DETECTORS
) -> dict[str, str]:
    """The reason for each such detector's family. `event_kinds` are those that the source gave, or None for packets."""
    reasons = {}
    for detector in detectors:
        if reason := detector.obstacle(coverage):
            reasons[detector.policy.family] = reason
        elif detector.events and event_kinds is not None and not set(detector.events) & set(event_kinds):
            reasons[detector.policy.family] = "it has no protocol events of the kinds that are needed"
    return reasons


def partial_blind_spots(coverage: Coverage, reasons: dict[str, str]) -> list[str]:
    """Sentences about what the detectors that do work will still miss."""
    if coverage.arp or "host sweep" in reasons:
        return []
    return ["This source does not report ARP, so a host sweep of the sender's own subnet may not be detected."]


def sentences(reasons: dict[str, str]) -> list[str]:
    families = defaultdict(list)
    for family, reason in reasons.items():
        families[reason].append(family)
    return [f"Not detected on this source, because {reason}: {', '.join(names)}." for reason, names in families.items()]
