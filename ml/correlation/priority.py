"""How dangerous each incident is. The queue, the daily budget and the lists of a scored file all follow this."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from ml.correlation.incidents import SEVERITIES, DetectedIncident
from ml.detection.contract import PATHWAY
from ml.detection.techniques import DISCOVERY, SCANNING, TECHNIQUES
from ml.flows.labels import BOT, GUESSING, PROBE

RELATED_DAYS = 7
"""How far apart a host's incidents may end and still raise one another."""
_UNKNOWN_STAGE = "unknown"
_STAGES = {
    _UNKNOWN_STAGE: 15,
    "reconnaissance": 15,
    "credential access": 20,
    "initial access": 25,
    "discovery": 25,
    "impact": 30,
    "execution": 40,
    "persistence": 40,
    "lateral movement": 40,
    "command and control": 40,
    "exfiltration": 50,
}
_PER_SEVERITY, _FROM_INSIDE, _FROM_OUTSIDE, _SUCCESS = 10, 15, -10, 40
_RATINGS = {"critical": 15, "minor": -10}
_PER_OTHER_STAGE, _MOST_OTHER_STAGES = 10, 2
_IN_THE_MIDDLE = "T1557"
"""Spoofing ARP or names takes a foothold in the network, whatever address it comes from."""


class PriorityFacts(NamedTuple):
    technique: str | None
    group: str | None
    pathway: str
    severity: int
    """An index into `SEVERITIES`, before any host's rating."""
    succeeded: bool
    source: str | None
    target: str | None
    last_seen: datetime | None
    dismissed: bool = False
    """Whether it is a lead or was found harmless, and so says nothing against its host."""
    rating: str | None = None


class Priority(NamedTuple):
    points: int
    parts: dict[str, int]
    """The reasons, whose points add up to `points`."""
    compromise: bool
    """Whether it is a sign that one of the site's hosts is in an attacker's hands."""
    suspect: str | None
    """The inside host that acts, or that was broken into."""


def priorities(incidents: Sequence[PriorityFacts], is_home: Callable[[str], bool]) -> list[Priority]:
    """The priority of each incident of one network."""
    home = {
        host for host in {host for each in incidents for host in (each.source, each.target)} if host and is_home(host)
    }
    stages: defaultdict[tuple[str | None, int], set[str]] = defaultdict(set)
    for each in incidents:
        if not each.dismissed and (each.severity or each.succeeded):
            stages[_suspect(each, home), _day(each)].add(_stage(each, home))
    found = []
    for each in incidents:
        suspect, day = _suspect(each, home), _day(each)
        days = range(day - RELATED_DAYS, day + RELATED_DAYS + 1) if suspect else ()
        others = {stage for near in days for stage in stages.get((suspect, near), ())}
        parts = _parts(each, home, others - {_stage(each, home), _UNKNOWN_STAGE})
        found.append(Priority(sum(parts.values()), parts, _shows_compromise(each, home), suspect))
    return found


def prioritised(incidents: Sequence[DetectedIncident], is_home: Callable[[str], bool]) -> list[DetectedIncident]:
    """Incidents that scoring found, with their priorities."""
    facts = [
        PriorityFacts(
            each.technique,
            each.group,
            each.pathway,
            SEVERITIES.index(each.severity),
            each.succeeded,
            next(iter(each.sources), None),
            next(iter(each.targets), None),
            each.last_seen,
            each.lead,
        )
        for each in incidents
    ]
    return [
        replace(each, priority=priority.points, priority_parts=priority.parts)
        for each, priority in zip(incidents, priorities(facts, is_home), strict=True)
    ]


def _parts(incident: PriorityFacts, home: set[str], other_stages: set[str]) -> dict[str, int]:
    stage = _stage(incident, home)
    parts = {
        f"Its stage of attack is {stage}": _STAGES[stage],
        f"Its own severity is {SEVERITIES[incident.severity]}": _PER_SEVERITY * incident.severity,
        "It comes from an inside host": _FROM_INSIDE * (incident.source in home),
        "It comes from outside": _FROM_OUTSIDE * _is_inbound(incident, home),
        "It shows signs of success": _SUCCESS * incident.succeeded,
        f"It involves a {incident.rating} host": _RATINGS.get(incident.rating or "", 0),
    }
    for other in sorted(other_stages, key=lambda name: (-_STAGES[name], name))[:_MOST_OTHER_STAGES]:
        parts[f"{_suspect(incident, home)} also shows {other}"] = _PER_OTHER_STAGE
    return {reason: points for reason, points in parts.items() if points}


def _shows_compromise(incident: PriorityFacts, home: set[str]) -> bool:
    """A model's word alone is not enough, since its false alarms are what a budget is for."""
    controlled = incident.group == BOT and not _is_inbound(incident, home)
    attacking = incident.group in (PROBE, GUESSING) and incident.source in home
    attacking |= (incident.technique or "").startswith(_IN_THE_MIDDLE)
    return incident.succeeded or (incident.severity > 0 and PATHWAY in incident.pathway and (controlled or attacking))


def _stage(incident: PriorityFacts, home: set[str]) -> str:
    technique = TECHNIQUES.get(incident.technique or "")
    if technique and technique.tactic == SCANNING.tactic and incident.source in home:
        technique = DISCOVERY
    stage = technique.tactic_name.lower() if technique else _UNKNOWN_STAGE
    return stage if stage in _STAGES else _UNKNOWN_STAGE


def _suspect(incident: PriorityFacts, home: set[str]) -> str | None:
    if incident.source in home:
        return incident.source
    return incident.target if incident.succeeded and incident.target in home else None


def _is_inbound(incident: PriorityFacts, home: set[str]) -> bool:
    return bool(incident.source) and incident.source not in home and incident.target in home


def _day(incident: PriorityFacts) -> int:
    return incident.last_seen.toordinal() if incident.last_seen else 0
