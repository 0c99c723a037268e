"""Putting stored incidents and leads into their cases."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import chain
from typing import Any

import sqlalchemy as sa

from app.store import site
from app.store.database import changed, db, now, take_lock
from app.store.priority import home_test_for
from app.store.tables import Case, CaseHost, CaseMember, Incident, IncidentHost, Run
from ml.correlation.cases import INDEPENDENT_LEADS, CaseLinker, HostPeriod, case_hosts, is_movement

AT_ONCE = 1_000
_ADDED = "in cases up to incident"
_READ = (
    *(Incident.id, Incident.lead, Incident.state, Incident.family, Incident.technique),
    *(Incident.first_seen, Incident.last_seen, Incident.created),
    *(CaseMember.case_id, CaseMember.linked, CaseMember.raised),
)


def add_to_cases(run: Run, concerned: sa.ColumnElement[bool]) -> None:
    """Give a run's new incidents their cases, and follow those that have grown. The caller has taken the lock."""
    order = (CaseMember.case_id.is_(None), Incident.lead, Incident.first_seen, Incident.id)
    ids = db.session.scalars(sa.select(Incident.id).outerjoin(CaseMember).where(concerned).order_by(*order)).all()
    inside = cache(home_test_for(Run.id == run.id))
    for start in range(0, len(ids), AT_ONCE):
        batch = ids[start : start + AT_ONCE]
        query = sa.select(*_READ).outerjoin(CaseMember).where(Incident.id.in_(batch)).order_by(*order)
        _add(run, db.session.execute(query).all(), _inside_hosts(batch, inside))


def add_stored_incidents() -> None:
    """Give cases to the incidents that were stored before there were any, in short transactions."""
    while ids := _next_stored():
        take_lock("incidents")
        without = Incident.id.between(ids[0], ids[-1]) & ~Incident.id.in_(
            sa.select(CaseMember.incident_id).where(CaseMember.incident_id.between(ids[0], ids[-1]))
        )
        for run in db.session.scalars(sa.select(Run).where(Run.id.in_(sa.select(Incident.run_id).where(without)))):
            add_to_cases(run, without & (Incident.run_id == run.id))
        site.set_preference(_ADDED, ids[-1])
        db.session.commit()


def delete_empty_cases() -> None:
    take_lock("incidents")
    own = CaseMember.case_id == sa.func.coalesce(Case.merged_into, Case.id)
    changed(sa.delete(Case).where(~sa.exists().where(own)))
    db.session.commit()


def merge_into(kept: int, other: int) -> None:
    for table in (CaseMember, CaseHost):
        changed(sa.update(table).where(table.case_id == other).values(case_id=kept))
    changed(sa.update(Case).where((Case.id == other) | (Case.merged_into == other)).values(merged_into=kept))


def _next_stored() -> Sequence[int]:
    later = sa.select(Incident.id).where(Incident.id > site.preference(_ADDED, 0))
    return db.session.scalars(later.order_by(Incident.id).limit(AT_ONCE)).all()


def _inside_hosts(ids: Sequence[int], inside: Callable[[str], bool]) -> dict[tuple[int, str], list[str]]:
    query = sa.select(IncidentHost.incident_id, IncidentHost.side, IncidentHost.address)
    query = query.where(IncidentHost.incident_id.in_(ids)).order_by(IncidentHost.flows.desc(), IncidentHost.address)
    hosts = defaultdict(list)
    for incident_id, side, address in db.session.execute(query):
        if inside(address) and address != "255.255.255.255":
            hosts[incident_id, side].append(address)
    return hosts


def _add(run: Run, incidents: Sequence[Any], inside: dict[tuple[int, str], list[str]]) -> None:
    hosts = {
        each.id: case_hosts(
            inside[each.id, "source"],
            inside[each.id, "target"],
            moves=not each.lead and each.state != "suppressed" and is_movement(each.family, each.technique),
        )
        for each in incidents
    }
    columns = (CaseHost.address, CaseHost.first_seen, CaseHost.last_seen, CaseHost.case_id, CaseHost.id)
    known = sa.select(*columns).where(CaseHost.run_id == run.id, CaseHost.address.in_(set(chain(*hosts.values()))))
    linker, cases = CaseLinker(HostPeriod(*row) for row in db.session.execute(known)), {}
    for each in incidents:
        first = each.first_seen or each.created
        # A beacon that another host has joined stays with the host that it began on.
        if each.linked and hosts[each.id] and hosts[each.id][0] != each.linked[0]:
            hosts[each.id] = each.linked
        cases[each.id] = linker.add(
            hosts[each.id], first, each.last_seen or first, lead=each.lead, case=each.case_id, linked=each.linked or ()
        )
    number = _store_cases(run, linker, cases.values())
    new: list[dict[str, Any]] = []
    grown = []
    for each in incidents:
        own = hosts[each.id]
        raised = bool(each.raised) or not each.lead or each.state not in ("lead", "closed", "suppressed")
        values = {"incident_id": each.id, "host": next(iter(own), None), "linked": own, "raised": raised}
        if each.case_id is None:
            new.append(values | {"case_id": number(cases[each.id]), "opens": False})
        elif (own, raised) != (each.linked, each.raised):
            grown.append(values)
    if new:
        db.session.execute(sa.insert(CaseMember.__table__), new)  # type: ignore[arg-type]
    if grown:
        db.session.execute(sa.update(CaseMember), grown)
    if with_leads := {each["case_id"] for each in new if not each["raised"]}:
        _open_by_leads(with_leads)


def _store_cases(run: Run, linker: CaseLinker, used: Collection[int]) -> Callable[[int], int]:
    """Store what the linker made and merged. The result gives the stored number for each of the linker's."""
    fresh = sorted({case for case in map(linker.current, used) if case < 0}, reverse=True)
    ids = db.session.scalars(sa.insert(Case).returning(Case.id), [{"created": now()}] * len(fresh)) if fresh else ()
    stored = dict(zip(fresh, sorted(ids), strict=True))

    def number(case: int) -> int:
        return stored.get(linker.current(case), linker.current(case))

    for case in linker.merged:
        if case > 0:
            merge_into(number(case), case)
    periods = [vars(each) | {"case_id": number(each.case_id)} for each in chain(*linker.periods.values())]
    if known := [each for each in periods if each["id"]]:
        db.session.execute(sa.update(CaseHost), known)
    if new := [each | {"run_id": run.id} for each in periods if not each["id"]]:
        db.session.execute(sa.insert(CaseHost), [{name: each[name] for name in each if name != "id"} for each in new])
    return number


def _open_by_leads(cases: Collection[int]) -> None:
    """Where a case has nothing but leads, and those are of enough families, the strongest of each family opens it."""
    opened = sa.exists().where(CaseMember.case_id == Case.id, CaseMember.raised)
    unopened = db.session.scalars(sa.select(Case.id).where(Case.id.in_(cases), ~opened)).all()
    leads = sa.select(CaseMember.case_id, Incident.family, Incident.id, Incident.state).join(Incident)
    strongest: dict[int, dict[str, int]] = defaultdict(dict)
    for lead in db.session.execute(leads.where(CaseMember.case_id.in_(unopened)).order_by(Incident.score)):
        if lead.state == "lead":
            strongest[lead.case_id][lead.family] = lead.id
    if opening := [each for own in strongest.values() if len(own) >= INDEPENDENT_LEADS for each in own.values()]:
        changed(sa.update(CaseMember).where(CaseMember.incident_id.in_(opening)).values(raised=True, opens=True))
