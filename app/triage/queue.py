"""A page of the queue, and what surrounds one incident."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from flask_sqlalchemy.pagination import Pagination

from app.store.database import db
from app.store.incident_history import UNTOUCHED
from app.store.tables import Incident, IncidentHost
from app.store.tables.incidents import RAISED
from app.triage.search import Search

MOST_RELATED = 8
MOST_SEARCHED_LEADS = 20_000
"""Beyond this many, a search for words or an address counts leads only when it is asked for them."""
_RELATING_HOSTS, _LATEST = 3, 200


class Count(NamedTuple):
    incidents: int = 0
    flows: int = 0


class QueuePage(Pagination):
    """A page of a search, with the matches in every state counted. A page past the end is the last one."""

    def __init__(self, search: Search, page: int, size: int) -> None:
        self._search, self._filters = search, search.filters()
        totals = sa.select(Incident.state, sa.func.count(), sa.func.sum(Incident.flows)).where(*self._filters)
        leads = sa.select(Incident.id).filter_by(state="lead")
        is_slow = (search.q or search.address or search.domain) and search.states and "lead" not in search.states
        self.counts_leads = not (is_slow and db.session.scalar(leads.offset(MOST_SEARCHED_LEADS).limit(1)))
        if not self.counts_leads:
            totals = totals.where(Incident.state.in_(RAISED))
        rows = db.session.execute(totals.group_by(Incident.state))
        self._counts = {state: Count(incidents, int(flows)) for state, incidents, flows in rows}
        self.found = self.count_in(search.states)
        super().__init__(max(1, min(page, -(-self.found.incidents // size))), size, max_per_page=None)

    def count_in(self, states: Sequence[str]) -> Count:
        """The matches in some states, or in any if none is named."""
        counts = [count for state, count in self._counts.items() if state in states or not states]
        return Count(*map(sum, zip(*counts, strict=True)))

    def _query_items(self) -> list[Incident]:
        # Sorting ids alone reads only an index.
        order = self._search.ordering()
        ids = sa.select(Incident.id).where(self._search.in_state(), *self._filters).order_by(*order)
        page = db.session.scalars(ids.offset(self._query_offset).limit(self.per_page)).all()
        query = sa.select(Incident).where(Incident.id.in_(page)).options(sa.orm.selectinload(Incident.run))
        return list(db.session.scalars(query.order_by(*order)))

    def _query_count(self) -> int:
        return self.found.incidents


def families() -> Sequence[str]:
    """Those of all incidents, in order. Stepping from one to the next spares reading the whole index."""
    steps = sa.select(sa.func.min(Incident.family).label("family")).cte(recursive=True)
    following = sa.select(sa.func.min(Incident.family)).where(Incident.family > steps.c.family).scalar_subquery()
    steps = steps.union_all(sa.select(following).select_from(steps).where(steps.c.family.is_not(None)))
    return db.session.scalars(sa.select(steps.c.family).where(steps.c.family.is_not(None))).all()


def related(incident: Incident) -> Sequence[Incident]:
    """The most dangerous among the latest other incidents of its busiest hosts, and then their leads."""
    ids: set[int] = set()
    for side in ("source", "target"):
        for address in [host.address for host in incident.hosts if host.side == side][:_RELATING_HOSTS]:
            ids.update(
                db.session.scalars(_incidents_of(address, incident).with_only_columns(Incident.id).limit(_LATEST))
            )
    query = sa.select(Incident).where(Incident.id.in_(ids), Incident.state != "superseded")
    worst = query.order_by(Incident.lead, Incident.priority.desc(), Incident.last_seen.desc().nulls_last())
    return db.session.scalars(worst.limit(MOST_RELATED)).all()


def earlier_verdicts(incident: Incident) -> Sequence[Incident]:
    """Other incidents between the same source and target that have an analyst's verdict."""
    if not (incident.top_source and incident.top_target):
        return []
    pair = (Incident.top_source == incident.top_source) & (Incident.top_target == incident.top_target)
    query = _incidents_of(incident.top_source, incident).where(IncidentHost.side == "source", pair)
    judged = Incident.verdict.is_not(None) & ~UNTOUCHED
    return db.session.scalars(query.where(judged).limit(MOST_RELATED)).all()


def _incidents_of(address: str, but: Incident) -> sa.Select[Incident]:
    theirs = sa.select(Incident).join(IncidentHost).where(IncidentHost.address == address, Incident.id != but.id)
    return theirs.order_by(IncidentHost.incident_id.desc())
