"""What every format says: an incident as one flat record, and a notice about Flowglass itself."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from importlib.metadata import version
from ipaddress import ip_address
from typing import Any, Self

import sqlalchemy as sa

from app.explanations.reasons import reasons_of
from app.store.database import db
from app.store.domains import LONGEST_DOMAIN
from app.store.flow_fields import FlowFields
from app.store.runs import flows_at
from app.store.tables import CaseMember, Change, HistoryEntry, Incident, IncidentHost, Run
from app.triage.direction import technique_of
from app.web import formatting
from ml.correlation.incidents import SEVERITIES
from ml.detection.techniques import Technique
from ml.explain.reason import Reason

PRODUCT, VERSION = "Flowglass", version("flowglass")
BATCH = 2_500
MOST_EXPLAINED = 100
"""Naming the features behind an incident runs its model, so a larger batch gets the sentence without them."""
MOST_LISTED = 10
LONGEST_NAME, LONGEST_TEXT = 200, 1_000
_READ = (
    *(column for column in Incident.__table__.c if column.name not in ("alerts", "members", "spark", "parts")),
    Incident.alerts[0].label("strongest"),
)


class ExportedFlow(FlowFields):
    """An incident's strongest flow."""

    @property
    def ip_protocol(self) -> int | None:
        """ARP has a number in the flow table, but it is no IP protocol."""
        return self.protocol if self.protocol is not None and 0 <= self.protocol <= 255 else None

    @property
    def protocol_name(self) -> str | None:
        return None if self.protocol is None else formatting.PROTOCOLS.get(self.protocol, str(self.protocol))


@dataclass(slots=True)
class ExportedIncident:
    id: int
    activity: str
    """create, update or close."""
    time: datetime
    """When that happened. The traffic's own times are `first_seen` and `last_seen`."""
    title: str
    reason: str
    family: str
    rule_id: int
    severity: str
    score: float
    pathway: str
    state: str
    verdict: str | None
    owner: str | None
    note: str | None
    """The latest note."""
    flows: int
    source_count: int
    target_count: int
    sources: list[str]
    targets: list[str]
    ports: list[int]
    domains: list[str]
    indicators: list[str]
    next_step: str | None
    raised: datetime
    first_seen: datetime | None
    last_seen: datetime | None
    origin: str
    """The dataset or sensor."""
    model: str | None
    synthetic: bool
    hint: Technique | None
    flow: ExportedFlow
    priority: int
    case: int | None = None
    is_first: bool = True
    """False when a destination is told of a change, which must not raise a second alert there."""

    def cut(self, length: int) -> Self:
        """With no free text longer than this."""
        names = ("title", "reason", "family", "note", "owner", "origin", "model", "next_step")
        lists = ("sources", "targets", "domains", "indicators")
        texts: dict[str, Any] = {name: _cut(text, length) for name in names if (text := getattr(self, name))}
        texts |= {name: [_cut(text, length) for text in getattr(self, name)] for name in lists}
        return replace(self, **texts)

    def particulars(self) -> dict[str, Any]:
        """What goes under the product's own name in a JSON format."""
        names = (
            *("id", "activity", "state", "verdict", "owner", "note", "family", "score", "pathway", "flows"),
            *("source_count", "target_count", "sources", "targets", "ports", "origin", "model", "synthetic"),
            *("domains", "indicators", "next_step", "case"),
        )
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Notice:
    key: str
    title: str
    text: str
    time: datetime
    severity: str = "medium"

    def cut(self, length: int) -> Self:
        return replace(self, key=_cut(self.key, length), title=_cut(self.title, length), text=_cut(self.text, length))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def findings_matching(query: sa.Select[Incident]) -> Iterator[list[ExportedIncident]]:
    """A query's incidents in order, a batch at a time. No transaction stays open while a slow client reads."""
    ids = db.session.scalars(query.with_only_columns(Incident.id)).all()
    for start in range(0, len(ids), BATCH):
        batch = ids[start : start + BATCH]
        found = findings_of(batch, explained=len(ids) <= MOST_EXPLAINED)
        db.session.commit()
        yield [found[each] for each in batch if each in found]


def findings_of(ids: Sequence[int], *, explained: bool) -> dict[int, ExportedIncident]:
    """Incidents as they stand now, by id. One that has been deleted is left out."""
    # Plain rows, since making objects of them would take longer than all the rest.
    incidents: Sequence[Any] = db.session.execute(sa.select(*_READ).where(Incident.id.in_(ids))).all()
    runs = db.session.scalars(sa.select(Run).where(Run.id.in_({each.run_id for each in incidents}))).all()
    origins = {run.id: (formatting.source(run), run.model_name, run.synthetic) for run in runs}
    flows, hosts, notes = _strongest_flows(incidents, runs), _busiest_hosts(ids), _latest_notes(ids)
    reasons, found = _reasons(ids) if explained else {}, {}
    members = sa.select(CaseMember.incident_id, CaseMember.case_id, CaseMember.raised)
    cases = {
        own: case for own, case, raised in db.session.execute(members.where(CaseMember.incident_id.in_(ids))) if raised
    }
    for each in incidents:
        origin, model, synthetic = origins[each.run_id]
        found[each.id] = ExportedIncident(
            id=each.id,
            activity="close" if each.state == "closed" else "update" if each.changed else "create",
            time=each.changed or each.created,
            title=each.title[: 2 * LONGEST_NAME],
            reason=(reasons.get(each.id) or each.evidence or _plain_reason(each.family, each.flows))[:LONGEST_TEXT],
            family=each.family[:LONGEST_NAME],
            rule_id=_rule_id(each.family[:LONGEST_NAME]),
            severity=SEVERITIES[each.severity],
            score=round(each.score, 4),
            pathway=each.pathway,
            state=each.state,
            verdict=each.verdict,
            owner=each.owner,
            note=notes.get(each.id),
            flows=each.flows,
            source_count=each.source_count,
            target_count=each.target_count,
            sources=hosts.get((each.id, "source"), []),
            targets=hosts.get((each.id, "target"), []),
            ports=each.ports[:MOST_LISTED],
            domains=[name[:LONGEST_DOMAIN] for name in each.domains[:MOST_LISTED]],
            indicators=[entry[:LONGEST_TEXT] for entry in each.indicators[:MOST_LISTED]],
            next_step=each.next_step[:LONGEST_TEXT] or None,
            raised=each.created,
            first_seen=each.first_seen,
            last_seen=each.last_seen,
            origin=origin,
            model=model,
            synthetic=synthetic,
            hint=technique_of(each),
            priority=each.priority,
            case=cases.get(each.id),
            flow=_flow(flows.get(each.id) or {"src_ip": each.top_source, "dst_ip": each.top_target}),
        )
    return found


def _rule_id(family: str) -> int:
    """The same for a family everywhere, in the range that Snort and Suricata leave to local rules."""
    return 1_000_000 + zlib.crc32(family.encode()) % 1_000_000


def _reasons(ids: Sequence[int]) -> dict[int, str]:
    query = sa.select(Incident).where(Incident.id.in_(ids)).options(sa.orm.undefer(Incident.alerts))
    incidents = db.session.scalars(query).all()
    return {each.id: reason.sentence for each, reason in zip(incidents, reasons_of(incidents), strict=True)}


@lru_cache(maxsize=4096)
def _plain_reason(family: str, flows: int) -> str:
    return Reason().worded(family, flows).sentence


def _strongest_flows(incidents: Sequence[sa.Row], runs: Sequence[Run]) -> dict[int, dict[str, Any]]:
    rows: dict[int, dict[int, int]] = defaultdict(dict)
    for each in incidents:
        if each.strongest:
            rows[each.run_id][each.id] = each.strongest[0]
    found: dict[int, dict[str, Any]] = {}
    for run in runs:
        # A lost file must not hold up every delivery behind it: the incident alone says most of what matters.
        with suppress(FileNotFoundError):
            table = flows_at(run, list(rows[run.id].values()), list(ExportedFlow.model_fields))
            flows = {flow.pop("row"): flow for flow in table.to_pylist()}
            found |= {incident: flows[row] for incident, row in rows[run.id].items() if row in flows}
    return found


def _flow(values: dict[str, Any]) -> ExportedFlow:
    return ExportedFlow.model_validate(values | {side: _address(values.get(side)) for side in ("src_ip", "dst_ip")})


@lru_cache(maxsize=16_384)
def _address(text: str | None) -> str | None:
    """A mapped table may name its hosts any way, and a SIEM drops an event whose address is none."""
    try:
        return str(ip_address(re.sub("%.*", "", text or "")))
    except ValueError:
        return None


def _busiest_hosts(ids: Sequence[int]) -> dict[tuple[int, str], list[str]]:
    side = IncidentHost.incident_id, IncidentHost.side
    place = sa.func.row_number().over(partition_by=side, order_by=(IncidentHost.flows.desc(), IncidentHost.address))
    ranked = sa.select(*side, IncidentHost.address, place.label("place")).where(side[0].in_(ids)).subquery()
    hosts = defaultdict(list)
    listed = sa.select(ranked).where(ranked.c.place <= MOST_LISTED).order_by(ranked.c.place)
    for incident_id, which, address, _ in db.session.execute(listed).all():
        hosts[incident_id, which].append(address[:LONGEST_NAME])
    return hosts


def _latest_notes(ids: Sequence[int]) -> dict[int, str]:
    noted = sa.select(HistoryEntry.incident_id, sa.func.substr(Change.note, 1, LONGEST_TEXT)).join(Change)
    return dict(
        db.session.execute(
            noted.where(HistoryEntry.incident_id.in_(ids), Change.note != "").order_by(HistoryEntry.id)
        ).all()
    )
