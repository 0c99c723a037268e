"""What happened in a case, in order and in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.cases.queue import IN_CASE, CaseSummary, listed
from app.hosts.identity import identity_during
from app.hosts.timeline import is_download
from app.search.events import EventSearch
from app.search.related_events import without_repeats
from app.search.results import collect
from app.search.terms import where
from app.store.database import db
from app.store.hosts import names_of
from app.store.tables import CaseMember, Incident
from app.triage.direction import technique_of
from app.web import formatting
from ml.correlation.incidents import SEVERITIES
from ml.detection.techniques import Technique

MOST_INCIDENTS, MOST_LEADS, MOST_HOSTS, MOST_DOWNLOADS = 100, 30, 10, 3
BEFORE_A_BEACON = timedelta(hours=1)
CONTROL = "Command and Control"
_CAN_RUN = "exec|script|msword|officedocument|ms-excel|msi|java|zip|rar|7z|iso9660|shortcut"
_COLUMNS = ("kind", "src_ip", "dst_ip", "name", "resource", "file_type", "response_bytes", "community_id")


@dataclass
class StoryStep:
    kind: str
    """incident, lead or download."""
    time: datetime | None
    until: datetime | None
    host: str | None
    sentence: str
    evidence: str
    run_id: int
    attack: Technique | None = None
    incident_id: int | None = None
    severity: str | None = None
    state: str | None = None
    verdict: str | None = None
    raised: bool = False
    """Whether an action on the case reaches it."""
    reached: Sequence[str] = ()
    """The hosts that it moved to."""
    community_id: str | None = None


@dataclass
class StoryHost:
    address: str
    names: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        about = [*self.names[:1], *[f"used by {listed(self.users)}"] * bool(self.users)]
        return f"{self.address} ({', '.join(about)})" if about else self.address


@dataclass
class Story:
    opening: str
    hosts: list[StoryHost]
    steps: list[StoryStep]
    leads: int
    """How many are only context, with those that are not among the steps."""
    incidents: list[Incident]
    """Those behind the steps."""


def story_of(case: CaseSummary, *, with_events: bool = True) -> Story:
    """Machines' names, their users and downloads come from stored events, which take longer to read than the rest."""
    context = (CaseMember.case_id == case.id) & (CaseMember.raised == sa.false())
    # Sorting ids alone spares reading every incident's text.
    urgent = sa.select(Incident.id).join(CaseMember).where(CaseMember.case_id == case.id, IN_CASE)
    urgent = urgent.order_by(Incident.priority.desc(), Incident.id)
    latest = sa.select(CaseMember.incident_id).where(context).order_by(CaseMember.incident_id.desc())
    ids = [*db.session.scalars(urgent.limit(MOST_INCIDENTS)), *db.session.scalars(latest.limit(MOST_LEADS))]
    chosen = sa.select(Incident, CaseMember.linked, CaseMember.raised).join(CaseMember).where(Incident.id.in_(ids))
    found = db.session.execute(chosen.order_by(Incident.first_seen, Incident.id)).all()
    incidents, steps = [row[0] for row in found], [_step(*row) for row in found]
    named = names_of(case.hosts[:MOST_HOSTS])
    hosts = [
        StoryHost(each, [named[each].name] if each in named and named[each].name else [])
        for each in case.hosts[:MOST_HOSTS]
    ]
    if with_events:
        for host in hosts:
            _identify(host, incidents)
        steps += [download for host in hosts for download in _downloads(host.address, steps)]
        steps.sort(key=lambda step: step.time.timestamp() if step.time else 0)
    leads = db.session.scalar(sa.select(sa.func.count()).where(context)) or 0
    return Story(" ".join(_opening(case, hosts, steps)), hosts, steps, leads, incidents)


def _step(incident: Incident, linked: list[str], raised: bool) -> StoryStep:
    return StoryStep(
        kind="lead" if incident.lead else "incident",
        time=incident.first_seen,
        until=incident.last_seen,
        host=next(iter(linked), None),
        reached=linked[1:],
        sentence=f"{incident.title}.",
        evidence=incident.evidence or f"The model flagged {formatting.count(incident.flows, 'flow')}.",
        run_id=incident.run_id,
        attack=technique_of(incident),
        incident_id=incident.id,
        severity=None if incident.lead else SEVERITIES[incident.severity],
        state=incident.state,
        verdict=incident.verdict,
        raised=raised,
    )


def _opening(case: CaseSummary, hosts: Sequence[StoryHost], steps: Sequence[StoryStep]) -> Iterator[str]:
    """For each host, how it came into the case and what it showed."""

    def at(step: StoryStep) -> str:
        return f" at {formatting.moment(step.time)}" if step.time else ""

    for place, host in enumerate(hosts):
        own = [step for step in steps if step.host == host.address and (step.raised or step.kind == "download")]
        tactics = ", then ".join(dict.fromkeys(step.attack.tactic_name.lower() for step in own if step.attack))
        arrival = next((step for step in steps if host.address in step.reached), None)
        if own and not place:
            yield f"It begins on {host}{at(own[0])}."
        elif arrival:
            yield f"It reaches {host}{at(arrival)}: {arrival.sentence}"
        else:
            yield f"It also involves {host}."
        if downloads := [step for step in own if step.kind == "download"]:
            yield downloads[-1].sentence.replace(host.address, "That host", 1)
        if tactics:
            yield f"{host.address} {'then ' * bool(downloads)}shows signs of {tactics}."
    if all(step.kind == "lead" for step in steps if step.raised) and case.incidents > 1:
        yield f"It rests on {case.incidents} independent leads, each too weak by itself."
    if case.last_seen:
        yield f"The last sign is at {formatting.moment(case.last_seen)} {formatting.zone()}."


def _identify(host: StoryHost, incidents: Sequence[Incident]) -> None:
    own = (each for each in incidents if host.address in (each.top_source, each.top_target))
    if first := min(own, key=lambda each: each.lead, default=None):
        for holder in identity_during(first).holders:
            if holder.address == host.address:
                host.names += (each.value for each in holder.names if each.value not in host.names)
                host.users += (each.value for each in holder.accounts if each.value not in host.users)


def _downloads(address: str, steps: Sequence[StoryStep]) -> Iterator[StoryStep]:
    """The last files that could run among those that a host fetched before it first called out."""
    own = (step for step in steps if step.host == address and step.attack and step.attack.tactic_name == CONTROL)
    beacon = min(own, key=lambda step: not step.raised, default=None)
    if not (beacon and beacon.time):
        return

    def can_run(events: pa.Table) -> np.ndarray:
        fetched = where(events["src_ip"], lambda clients: pc.equal(clients, address)) & is_download(events)
        return fetched & where(events["file_type"], lambda types: pc.match_substring_regex(types, _CAN_RUN))

    since = beacon.time - BEFORE_A_BEACON
    search = EventSearch.model_construct(source=f"run-{beacon.run_id}", since=since, until=beacon.time)
    for event in without_repeats(collect(search, (*_COLUMNS, "operation"), can_run).rows)[-MOST_DOWNLOADS:]:
        server = (event["kind"] == "http" and event["name"]) or event["dst_ip"]
        size = f" of {formatting.count(event['response_bytes'], 'byte')}" if event["response_bytes"] else ""
        earlier = formatting.span((beacon.time - event["time"]).total_seconds())
        yield StoryStep(
            kind="download",
            time=event["time"],
            until=event["time"] + timedelta(seconds=1),
            host=address,
            sentence=f"{address} downloaded {event['resource'] or 'a file'} from {server}.",
            evidence=f"A file{size} of the type {event['file_type']}, {earlier} before its host began calling out.",
            run_id=beacon.run_id,
            community_id=event["community_id"],
        )
