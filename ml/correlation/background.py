"""Tells the internet's background scanning, which is one incident a day for each network, from scans that matter."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from ml.correlation.incident_state import IncidentState
from ml.detection.contract import LEAD, Finding
from ml.detection.event_tracking import DAY
from ml.flows.addresses import AddressCodec, network_of
from ml.flows.labels import GUESSING, PROBE

FEWEST_SCANNERS = 5
"""The outside sources in a day that make a crowd in a file. Fewer keep an incident each."""
_FEWEST_LIVE = 2
"""Live incidents cannot be merged afterwards, so only a lone scanner keeps its own."""
_FEW_HOSTS = 3
_MOST_INVOLVED = 200_000
Crowd = tuple[str, int, int]
"""A family, the scanned /16 and a UTC day."""


class BackgroundScans:
    def __init__(self, addresses: AddressCodec) -> None:
        self._addresses = addresses
        self._scanners: defaultdict[Crowd, set[int]] = defaultdict(set)
        self._involved: dict[str, None] = {}
        """The hosts that have done more than scan and guess in vain, the latest last."""

    def note(self, finding: Finding) -> None:
        """Learn who takes part in one attack. Among many sources, as in a flood, no single one stands out."""
        assessment, probing = finding.assessment, finding.policy.group in (PROBE, GUESSING)
        if assessment:
            harmless = assessment.severity == LEAD or (probing and not assessment.succeeded)
            sides = [() if harmless else assessment.sources, assessment.targets]
        elif probing:
            return
        else:
            numbers = (np.unique(finding.flows[side])[: _FEW_HOSTS + 1] for side in ("src", "dst"))
            sides = [[self._addresses.text(host) for host in hosts if host] for hosts in numbers]
        for host in (host for hosts in sides if len(hosts) <= _FEW_HOSTS for host in hosts):
            self._involved.pop(host, None)
            self._involved[host] = None
        if len(self._involved) > _MOST_INVOLVED:
            self._involved = dict.fromkeys(list(self._involved)[_MOST_INVOLVED // 2 :])

    def crowd_of(self, scan: Finding) -> Crowd | None:
        """Live: the crowd that one source's probes join. It forms with the second source, or goes on from yesterday."""
        if not scan.detector.policy.is_background:
            return None
        first = scan.flows[0]
        crowd = self._crowd(scan.policy.family, int(first["src"]), int(first["dst"]), float(first["start"]))
        if not crowd:
            return None
        if len(scanners := self._scanners[crowd]) < _FEWEST_LIVE:
            scanners.add(int(first["src"]))
        yesterday = self._scanners.get((*crowd[:2], crowd[2] - 1), ())
        return crowd if max(len(scanners), len(yesterday)) >= _FEWEST_LIVE else None

    def crowds_among(self, incidents: Iterable[IncidentState]) -> Iterator[list[IncidentState]]:
        """For a whole file: the incidents that make up each crowd."""
        crowds: defaultdict[Crowd | None, list[IncidentState]] = defaultdict(list)
        for each in incidents:
            if each.is_background and len(each.sources) == 1 and len(each.targets):
                source, target = int(each.sources.values[0]), int(each.targets.values[0])
                crowds[self._crowd(each.policy.family, source, target, each.first)].append(each)
        for crowd, members in crowds.items():
            if crowd and len({int(each.sources.values[0]) for each in members}) >= FEWEST_SCANNERS:
                yield members

    def forget(self, before: float) -> None:
        for crowd in [each for each in self._scanners if (each[2] + 2) * DAY < before]:
            del self._scanners[crowd]

    def _crowd(self, family: str, source: int, target: int, time: float) -> Crowd | None:
        if not (source and target and np.isfinite(time)):
            return None
        scanner, scanned = self._addresses.text(source), self._addresses.text(target)
        if scanner in self._involved or self._addresses.is_home(scanner) or not self._addresses.is_home(scanned):
            return None
        return family, int(network_of(np.array([target], np.uint64), 16)[0]), int(time // DAY)
