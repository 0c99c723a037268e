"""Groups the flows of findings, in whatever order they come, into incidents."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from ml.correlation.background import BackgroundScans
from ml.correlation.incident_state import IncidentState
from ml.correlation.incidents import DetectedIncident, worst_first
from ml.correlation.priority import prioritised
from ml.detection.contract import LEAD, Finding
from ml.detection.policy import LONG_PAUSE, VICTIM, IncidentPolicy
from ml.flows.addresses import AddressCodec
from ml.flows.hash_keys import key_of

MOST_INCIDENTS = 100_000
"""Past this many, new alerts of a family share one incident, which keeps memory bounded."""

_CROWD = 20
"""The one-off sources against one host that share an incident."""
_SHARED_PORT = 20
_PORTS_PER_FAMILY = 4
_SMALL_SHARE, _MARGIN_SECONDS = 0.05, 60.0
_FRAGMENT = 8
_OVERFLOW_KEY = 0


class IncidentCorrelator:
    """Every open incident, by family and by what its flows share."""

    def __init__(self, addresses: AddressCodec, *, live: bool = False) -> None:
        self._addresses, self._live = addresses, live
        self._timelines: dict[tuple[str, int], list[IncidentState]] = {}
        self._serials = count(1)
        self._ports: defaultdict[str, list[int]] = defaultdict(list)
        self._crowded: defaultdict[str, set[int]] = defaultdict(set)
        self._assessed: dict[tuple[str, str, str], IncidentState] = {}
        self._background = BackgroundScans(addresses)
        self.incidents: dict[int, IncidentState] = {}

    def add(self, finding: Finding) -> np.ndarray:
        """Put a finding's flows into incidents, and return the serial number of each flow's."""
        records, policy = finding.flows, finding.policy
        if finding.assessment:
            incident = self.assess(finding)
            incident.add(finding, self._addresses)
            return np.full(len(records), incident.serial)
        keys = self._keys(policy, records)
        hosted = (records["src"] != 0) | (records["dst"] != 0)
        pause = policy.pause if hosted.any() else LONG_PAUSE
        serials = np.empty(len(records), np.int64)
        for index in _bursts(keys, records["start"], records["end"], pause):
            burst, key = finding.take(index), int(keys[index[0]])
            self._background.note(burst)
            # A file's scans are folded at its end, when it is known what else their sources did.
            is_new = self._live and (policy.family, key) not in self._timelines
            if is_new and (crowd := self._background.crowd_of(burst)):
                key = hash(crowd[1:])
            incident = self._incident_for(burst, key, pause)
            incident.add(burst, self._addresses)
            serials[index] = incident.serial
        return serials

    def assess(self, finding: Finding) -> IncidentState:
        """The incident of a finding's assessment, which it now describes."""
        assert finding.assessment
        policy = own = finding.detector.policy
        # A model's class names the incident only where both agree on the kind of threat.
        if finding.detector.competition and finding.policy.group == own.group:
            policy = replace(own, family=finding.policy.family)
        name = finding.detector.id, finding.assessment.key, policy.family
        if name not in self._assessed:
            incident = self._assessed[name] = IncidentState(next(self._serials), replace(finding, policy=policy))
            self.incidents[incident.serial] = incident
        self._assessed[name].assess(finding.assessment)
        self._background.note(finding)
        return self._assessed[name]

    def has_room_for(self, finding: Finding) -> bool:
        """Leads never take the room of incidents."""
        assert finding.assessment
        known = (finding.detector.id, finding.assessment.key, finding.policy.family) in self._assessed
        return known or len(self._assessed) < MOST_INCIDENTS // (2 if finding.assessment.severity == LEAD else 1)

    def close(self, before: float, keep: set[int]) -> None:
        """Forget incidents whose pause ran out before a time, apart from those with the given serial numbers."""
        self._background.forget(before)
        for name, incident in list(self._assessed.items()):
            if incident.last + incident.policy.pause < before and incident.serial not in keep:
                del self._assessed[name], self.incidents[incident.serial]
        for key, timeline in list(self._timelines.items()):
            for incident in [
                one for one in timeline if one.last + one.policy.pause < before and one.serial not in keep
            ]:
                timeline.remove(incident)
                del self.incidents[incident.serial]
            if not timeline:
                del self._timelines[key]
                self._crowded[key[0]].discard(key[1])

    def finish(self) -> list[DetectedIncident]:
        """The incidents of a whole file, worst first."""
        self._join_fragments()
        self._join_unclassed()
        self._merge_small_into_large()
        for kept, *others in self._background.crowds_among(list(self.incidents.values())):
            for other in others:
                self._merge(kept, other)
        return worst_first(prioritised([each.report() for each in self.incidents.values()], self._addresses.is_home))

    def _keys(self, policy: IncidentPolicy, records: np.ndarray) -> np.ndarray:
        keys = _group_keys(records, policy.group_by)
        if policy.merges_crowds:
            # Many one-off sources against one host are one attack, and their addresses may well be forged.
            victims = _group_keys(records, VICTIM)
            _, firsts = np.unique(key_of(keys, victims), return_index=True)
            once = np.isin(keys[firsts], _seen_at_most(keys[firsts], 2))
            victim, sources = np.unique(victims[firsts[once]], return_counts=True)
            crowded = self._crowded[policy.family]
            crowded.update(victim[sources >= _CROWD].tolist())
            in_crowd = np.isin(victims, np.fromiter(crowded, np.uint64)) & np.isin(keys, keys[firsts[once]])
            keys = np.where(in_crowd, victims, keys)
        hostless = (records["src"] == 0) & (records["dst"] == 0)
        if hostless.any():
            keys[hostless] = self._port_keys(policy.family, records["port"][hostless])
        # Flows with no time cannot be placed before or after a pause, so they are kept apart.
        return np.where(np.isnan(records["start"]), ~keys, keys)

    def _port_keys(self, family: str, ports: np.ndarray) -> np.ndarray:
        """Without hosts, a few ports that many flows share get an incident each, and the rest share one."""
        chosen = self._ports[family]
        values, counts = np.unique(ports[ports > 0], return_counts=True)
        for at in np.argsort(-counts, kind="stable")[:_PORTS_PER_FAMILY]:
            shared = counts[at] >= max(_SHARED_PORT, len(ports) / 10)
            if shared and values[at] not in chosen and len(chosen) < _PORTS_PER_FAMILY:
                chosen.append(int(values[at]))
        return np.where(np.isin(ports, chosen), ports, _OVERFLOW_KEY)

    def _incident_for(self, finding: Finding, key: int, pause: float) -> IncidentState:
        """The incident within a pause of these flows. Where they bridge several, those become one."""
        policy, first, last = finding.policy, finding.flows["start"].min(), finding.flows["end"].max()
        if len(self.incidents) >= MOST_INCIDENTS and (policy.family, key) not in self._timelines:
            key, first = _OVERFLOW_KEY, np.nan
        timeline = self._timelines.setdefault((policy.family, key), [])
        near = timeline[-1:]
        if not np.isnan(first):
            at = begin = bisect_right(timeline, last + pause, key=_first)
            while begin and timeline[begin - 1].last + pause >= first:
                begin -= 1
            near = timeline[begin:at]
        if not near:
            incident = IncidentState(next(self._serials), finding)
            incident.first = np.inf if np.isnan(first) else first
            insort(timeline, incident, key=_first)
            self.incidents[incident.serial] = incident
            return incident
        # A live incident has been reported under its key, so it cannot be merged into another.
        if self._live:
            return near[-1]
        for other in near[1:]:
            self._merge(near[0], other)
            timeline.remove(other)
        return near[0]

    def _merge(self, kept: IncidentState, gone: IncidentState) -> None:
        kept.merge(gone)
        del self.incidents[gone.serial]

    def _join_fragments(self) -> None:
        """A slow attack's own gaps can cut off pieces that are too small to show the behaviour by themselves."""
        for timeline in self._timelines.values():
            kept = timeline[0]
            for later in timeline[1:]:
                small = min(kept.flows, later.flows) < _FRAGMENT
                if small and kept.policy.evidence and later.first - kept.last < LONG_PAUSE:
                    self._merge(kept, later)
                else:
                    kept = later

    def _join_unclassed(self) -> None:
        """A few flows of an assessment that a model gave no class join those that it did."""
        for (detector, key, _), classed in self._assessed.items():
            rest = self._assessed.get((detector, key, classed.detector.policy.family), classed)
            if rest is not classed and rest.serial in self.incidents and rest.flows <= classed.flows:
                self._merge(classed, rest)

    def _merge_small_into_large(self) -> None:
        """A few flows between the hosts of a far larger incident, and during it, join it whatever their family."""
        by_target: defaultdict[int, list[IncidentState]] = defaultdict(list)
        for incident in sorted(self.incidents.values(), key=lambda one: -one.flows):
            if incident.assessment:
                continue
            larger = by_target[int(incident.targets.values[0])] if len(incident.targets) else []
            parent = next((large for large in larger if _surrounds(large, incident)), None)
            if parent:
                self._merge(parent, incident)
            elif incident.flows * _SMALL_SHARE >= 1:
                for target in incident.targets.top(100)[0]:
                    by_target[target] = [*by_target[target][:49], incident]


def _first(incident: IncidentState) -> float:
    return incident.first


def _group_keys(records: np.ndarray, fields: tuple[str, ...]) -> np.ndarray:
    return key_of(np.full(len(records), len(fields) + 8 * ("src" in fields)), *(records[name] for name in fields))


def _seen_at_most(values: np.ndarray, times: int) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts <= times]


def _bursts(keys: np.ndarray, starts: np.ndarray, ends: np.ndarray, pause: float) -> Iterator[np.ndarray]:
    """The positions of flows that share a key and follow one another with no pause."""
    order = np.lexsort((starts, keys))
    for index in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        quiet = starts[index[1:]] - np.maximum.accumulate(ends[index[:-1]])
        for low, high in pairwise([0, *(np.flatnonzero(quiet > pause) + 1), len(index)]):
            yield index[low:high]


def _surrounds(large: IncidentState, small: IncidentState) -> bool:
    return bool(
        small.flows <= min(large.flows * _SMALL_SHARE, 25)
        and large.first - _MARGIN_SECONDS <= small.first <= small.last <= large.last + _MARGIN_SECONDS
        and large.sources.covers(small.sources)
        and large.targets.covers(small.targets)
    )
