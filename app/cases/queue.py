"""Finding cases, and how each one stands. All of it is read from their incidents."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from flask import abort
from flask_sqlalchemy.pagination import Pagination
from pydantic import BaseModel, Field

from app.store.database import db
from app.store.tables import Case, CaseMember, Incident, IncidentHost
from app.store.tables.incidents import QUEUED
from app.triage.direction import is_home, technique_of
from app.triage.search import NOBODY, Id, Search, Words
from app.web import formatting, forms
from ml.correlation.cases import MOST_FOLLOWED
from ml.correlation.incidents import SEVERITIES
from ml.detection.techniques import TECHNIQUES
from ml.flows.table import UNKNOWN

TACTICS = tuple(dict.fromkeys(each.tactic_name for each in TECHNIQUES.values()))
"""In the order of an attack."""
IN_CASE = (CaseMember.raised == sa.true()) & (Incident.state != "superseded")
"""With `CaseMember` joined to `Incident`: what a case consists of, without the leads that are only context."""
WAITING = Incident.state.in_(QUEUED) | (CaseMember.opens & (Incident.state == "lead"))
_MOST_PAGES = 1_000_000


class CaseSearch(BaseModel):
    state: Literal["queued", "any"] = Field(default="queued", description="Queued is with anything left to triage.")
    q: Words | None = Field(default=None, description="As in a search of incidents. One of its incidents must match.")
    owner: Words | None = Field(default=None, description=f"A user's name, or {NOBODY} for nobody.")
    run: Id | None = Field(default=None, description="The number of the run that scored its flows.")

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        search = forms.validated(Search, self.model_dump(include={"q", "owner", "run"}))
        return [*[WAITING] * (self.state == "queued"), *search.filters()]

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(include=set(CaseSearch.model_fields), exclude_defaults=True)


@dataclass
class CaseSummary:
    id: int
    revision: str
    """Differs once any of its incidents has changed, come or gone."""
    title: str
    hosts: list[str]
    """The inside hosts, in the order of their first incidents."""
    tactics: list[str]
    severity: str
    state: str
    """escalated, open, held, suppressed or closed: the first that any of its incidents has."""
    verdicts: list[str]
    owners: list[str]
    incidents: int
    """With the leads that opened it."""
    waiting: int
    first_seen: datetime | None
    last_seen: datetime | None
    run_id: int


class CasePage(Pagination):
    """A page past the end is the last one."""

    def __init__(self, search: CaseSearch, page: int, size: int) -> None:
        conditions, page = search.conditions(), min(max(page, 1), _MOST_PAGES)
        self._ids, self._total = _ranked(conditions, size, (page - 1) * size)
        if page > 1 and not self._ids:
            page = max(1, -(-_ranked(conditions, 1)[1] // size))
            self._ids, self._total = _ranked(conditions, size, (page - 1) * size)
        super().__init__(page, size, max_per_page=None)

    def _query_items(self) -> list[CaseSummary]:
        return summaries(self._ids)

    def _query_count(self) -> int:
        return self._total


def most_urgent(conditions: Sequence[sa.ColumnElement[bool]], most: int) -> list[CaseSummary]:
    return summaries(_ranked(conditions, most)[0])


def _ranked(conditions: Sequence[sa.ColumnElement[bool]], most: int, offset: int = 0) -> tuple[list[int], int]:
    """Some cases' numbers and the count of all, by each one's most urgent incident and then by its families."""
    order = (
        sa.func.max(Incident.priority).desc(),
        sa.func.count(Incident.family.distinct()).desc(),
        CaseMember.case_id,
    )
    query = _members(CaseMember.case_id, sa.func.count().over()).where(*conditions).group_by(CaseMember.case_id)
    rows = db.session.execute(query.order_by(*order).offset(offset).limit(most)).all()
    return [case_id for case_id, _ in rows], rows[0][1] if rows else 0


def hosts_at_risk(search: Search, most: int) -> list[tuple[str, CaseSummary]]:
    """The inside hosts of the most urgent cases in the queue."""
    cases = most_urgent([WAITING, CaseMember.host.is_not(None), *search.filters()], most)
    found: dict[str, CaseSummary] = {}
    for case in cases:
        found |= {host: case for host in case.hosts if host not in found}
    return list(found.items())[:most]


def find_case(case_id: int) -> CaseSummary:
    """A case, or the one that it was merged into."""
    case = db.get_or_404(Case, case_id)
    if not (found := summaries([case.merged_into or case.id])):
        abort(404, "That case has no incidents any longer: they were scored again or cleared.")
    return found[0]


def case_of(incident: Incident) -> int | None:
    """The number of its case, if that has been opened."""
    own = db.session.scalar(sa.select(CaseMember.case_id).filter_by(incident_id=incident.id))
    return db.session.scalar(_members(CaseMember.case_id).where(CaseMember.case_id == own).limit(1)) if own else None


def summaries(ids: Sequence[int]) -> list[CaseSummary]:
    keys = (
        *(CaseMember.case_id, CaseMember.host, CaseMember.opens, Incident.run_id),
        *(Incident.family, Incident.technique, Incident.state, Incident.verdict, Incident.owner),
    )
    measures: dict[str, Any] = {
        "incidents": sa.func.count(),
        "numbers": sa.func.sum(Incident.id),
        "revisions": sa.func.sum(Incident.revision),
        "severity": sa.func.max(Incident.severity),
        "first_seen": sa.func.min(Incident.first_seen),
        "last_seen": sa.func.max(Incident.last_seen),
        "title": sa.func.min(Incident.title),
        "top_source": sa.func.min(Incident.top_source),
    }
    query = _members(*keys, *(value.label(name) for name, value in measures.items()))
    groups = defaultdict(list)
    for group in db.session.execute(query.where(CaseMember.case_id.in_(ids)).group_by(*keys)):
        groups[group.case_id].append(group)
    # Some hosts have no incident of their own: they were reached, or are among an incident's several sources.
    reached: dict[int, list[str]] = defaultdict(list)
    moves = sa.select(CaseMember.case_id, CaseMember.linked).where(sa.func.json_array_length(CaseMember.linked) > 1)
    for case_id, linked in db.session.execute(moves.join(Incident).where(IN_CASE, CaseMember.case_id.in_(ids))):
        reached[case_id] += linked
    sources = _members(CaseMember.case_id, IncidentHost.address, Incident.run_id).join(IncidentHost).distinct()
    shared = (Incident.source_count.between(2, MOST_FOLLOWED), CaseMember.host != Incident.top_target)
    sources = sources.where(CaseMember.case_id.in_(ids), *shared, IncidentHost.side == "source")
    for case_id, address, run_id in db.session.execute(sources.order_by(IncidentHost.address)).all():
        reached[case_id] += [address] * is_home(address, run_id)
    return [_summary(each, groups[each], reached[each]) for each in ids if each in groups]


def _members(*columns: Any) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*columns).select_from(CaseMember).join(Incident).where(IN_CASE)


def _summary(case_id: int, groups: list[Any], reached: list[str]) -> CaseSummary:
    groups.sort(key=lambda each: each.first_seen.timestamp() if each.first_seen else 0)
    hosts = list(dict.fromkeys([*(each.host for each in groups if each.host), *reached]))
    tactics = {technique.tactic_name for each in groups if (technique := technique_of(each))}
    states = [(("open" if each.opens else "closed") if each.state == "lead" else each.state) for each in groups]
    incidents, numbers, revisions = (
        sum(getattr(each, name) for each in groups) for name in ("incidents", "numbers", "revisions")
    )
    return CaseSummary(
        id=case_id,
        revision=f"{incidents}-{numbers}-{revisions}",
        title=_title(hosts, groups) if hosts and incidents > 1 else groups[0].title,
        hosts=hosts,
        tactics=[each for each in TACTICS if each in tactics],
        severity=SEVERITIES[max(each.severity for each in groups)],
        state=next(each for each in ("escalated", "open", "held", "suppressed", "closed", *states) if each in states),
        verdicts=sorted({each.verdict for each in groups if each.verdict}),
        owners=sorted({each.owner for each in groups if each.owner}),
        incidents=incidents,
        waiting=sum(each.incidents for each, state in zip(groups, states, strict=True) if state in QUEUED),
        first_seen=min((each.first_seen for each in groups if each.first_seen), default=None),
        last_seen=max((each.last_seen for each in groups if each.last_seen), default=None),
        run_id=max(each.run_id for each in groups),
    )


def _title(hosts: list[str], groups: list[Any]) -> str:
    families = dict.fromkeys(each.family for each in sorted(groups, key=lambda each: -each.severity))
    return f"{listed(hosts)}: {listed(['unusual traffic' if each == UNKNOWN else each for each in families])}"


def listed(words: Sequence[str], most: int = 3) -> str:
    """Such as "a, b and c", or "a, b, c and 4 more"."""
    parts = [*words[:most], *[f"{formatting.count(len(words) - most)} more"] * (len(words) > most)]
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
