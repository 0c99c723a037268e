"""Where the marks of a case's timeline and graph go. The templates draw them, and each is a link."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import NamedTuple

from app.cases.queue import TACTICS
from app.cases.story import Story, StoryStep
from app.store.tables import Incident

MOST_PEERS = 14
MOST_TARGETS = 4
"""An incident with more, such as a sweep, is drawn to its busiest target alone."""
ROW_PIXELS = 28


class TimelineBar(NamedTuple):
    step: StoryStep
    left: float
    width: float
    """Both in percent."""


@dataclass
class TacticTimeline:
    first: datetime
    last: datetime
    rows: dict[str, list[TimelineBar]]


@dataclass
class HostGraph:
    hosts: dict[str, float]
    """The case's hosts, each with its distance from the top."""
    peers: dict[str, float]
    """The domains and other addresses."""
    edges: dict[tuple[str, str], Incident]
    """From a host to a peer or another host, with the most severe incident between them."""
    height: int
    left_out: int


def tactic_timeline(steps: Sequence[StoryStep]) -> TacticTimeline | None:
    timed = [(step, step.time, step.until or step.time) for step in steps if step.time]
    if not timed:
        return None
    first, last = min(began for _, began, _ in timed), max(ended for _, _, ended in timed)
    percent = 99 / ((last - first).total_seconds() or 1)
    rows: dict[str, list[TimelineBar]] = {name: [] for name in ("Downloads", *TACTICS, "Other")}
    # Short bars come last, so that they lie on top of long ones.
    for step, began, ended in sorted(timed, key=lambda each: each[1] - each[2]):
        row = step.attack.tactic_name if step.attack else "Downloads" if step.kind == "download" else "Other"
        left, width = (began - first).total_seconds() * percent, (ended - began).total_seconds() * percent
        rows[row].append(TimelineBar(step, round(left, 2), round(max(width, 1), 2)))
    return TacticTimeline(first, last, {name: bars for name, bars in rows.items() if bars})


def host_graph(story: Story) -> HostGraph | None:
    hosts = [host.address for host in story.hosts]
    edges: dict[tuple[str, str], Incident] = {}
    for incident in sorted(story.incidents, key=lambda each: (each.lead, -each.severity)):
        for host, other in _ends(incident, hosts):
            if host in hosts and other and host != other:
                edges.setdefault((host, other), incident)
    if not edges:
        return None
    peers = Counter(peer for _, peer in edges if peer not in hosts)
    shown = list(peers)[:MOST_PEERS]
    # Peers lie beside their hosts, so that few lines cross.
    shown.sort(key=lambda peer: sum(hosts.index(host) for host, end in edges if end == peer) / peers[peer])
    height = ROW_PIXELS * max(len(shown), 2 * len(hosts))

    def spread(names: Sequence[str]) -> dict[str, float]:
        return {name: round((place + 0.5) * height / len(names), 1) for place, name in enumerate(names)}

    drawn = {ends: incident for ends, incident in edges.items() if ends[1] in (*hosts, *shown)}
    return HostGraph(spread(hosts), spread(shown), drawn, height, len(peers) - len(shown))


def _ends(incident: Incident, hosts: Sequence[str]) -> list[tuple[str, str | None]]:
    """Pairs of a host and what it met, by name where that has one."""
    source, target = incident.top_source, incident.top_target
    if not (source and source in hosts):
        return [(target or "", source)]
    sources, targets = [source], [target]
    if 1 < incident.source_count <= len(hosts):
        sources = [each.address for each in incident.hosts if each.side == "source"]
    if incident.domains and target not in hosts:
        targets = [incident.domains[0]]
    # With several hosts on both sides, an incident does not say which met which.
    elif incident.source_count == 1 and 1 < incident.target_count <= MOST_TARGETS:
        targets = [each.address for each in incident.hosts if each.side == "target"]
    return list(product(sources, targets))
