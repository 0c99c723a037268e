"""The daily limit on the queue: each day's most dangerous incidents are admitted, and the rest are held back."""

from datetime import UTC, datetime, time
from typing import Any

import sqlalchemy as sa

from app.store import site
from app.store.database import changed, db, take_lock
from app.store.incident_history import UNTOUCHED
from app.store.outbox import announce
from app.store.tables import Incident, Run
from ml.correlation.incidents import SEVERITIES
from ml.errors import InputError

DEFAULT_BUDGET = 50
MOST_BUDGET = 1_000_000
HIGH = len(SEVERITIES) - 1
COUNTED = sa.and_(
    Incident.state.not_in(("suppressed", "superseded")),
    ~Incident.lead,
    Incident.source_count + Incident.target_count > 0,
)
"""A SQL condition for the incidents that count toward the budget."""
_PREFERENCE = "incidents a day"


def daily_budget() -> int | None:
    """Incidents a day for all sensors together, and for each scored dataset. None is no limit."""
    return site.preference(_PREFERENCE, DEFAULT_BUDGET) or None


def set_daily_budget(incidents: int | None, user: str) -> None:
    """Change the budget, for stored incidents too, and commit."""
    if incidents is not None and not 1 <= incidents <= MOST_BUDGET:
        raise InputError(f"The budget must be from 1 to {MOST_BUDGET:,} incidents a day.")
    site.set_preference(_PREFERENCE, incidents or 0)
    site.audit(user, "set the alert budget", f"{incidents or 'any number of'} incidents a day")
    admit(sa.true())
    db.session.commit()


def admit(concerned: sa.ColumnElement[bool]) -> None:
    """Apply the budget again on the days of some incidents. One that an analyst has touched is never held back."""
    take_lock("incidents")
    span = sa.select(sa.func.min(Incident.first_seen), sa.func.max(Incident.first_seen)).where(concerned)
    first, last = db.session.execute(span).one()
    over: sa.ColumnElement[bool] = sa.false()
    budget, scope = daily_budget(), concerned
    if first and last and budget:
        days = Incident.first_seen.between(
            datetime.combine(first, time.min, UTC), datetime.combine(last, time.max, UTC)
        )
        pools = sa.select(Run.id).where(_pool().in_(sa.select(_pool()).join(Incident).where(concerned).correlate(None)))
        peers = days & Incident.run_id.in_(db.session.scalars(pools).all())
        scope = concerned | peers
        over = Incident.id.in_(over_budget(budget, peers))
        changed(sa.update(Incident).where(over, Incident.state == "open", UNTOUCHED).values(state="held"))
    admitted = scope & (Incident.state == "held") & ~over
    announce(admitted, "create")
    changed(sa.update(Incident).where(admitted).values(state="open"))


def _pool() -> sa.ColumnElement[int]:
    return sa.case((Run.kind == "sensor", 0), else_=Run.id)


def over_budget(budget: int, peers: sa.ColumnElement[bool]) -> sa.Select[int]:
    """The incidents to hold back: those with more than the budget ahead of them. Closed ones have spent their share.

    What a family has beyond half of the budget comes after every other family's incidents.
    """
    day = _pool().label("pool"), sa.func.date(Incident.first_seen).label("day")
    exempt = (Incident.compromise | (Incident.severity == HIGH)).label("exempt")
    columns = Incident.id, Incident.family, Incident.priority, Incident.flows, Incident.score
    counted = sa.select(*columns, *day, exempt).join(Run).where(peers, COUNTED).subquery()
    in_family = sa.func.row_number().over(
        partition_by=(counted.c.pool, counted.c.day, counted.c.family), order_by=_worst_first(counted)
    )
    shared = sa.select(counted, (in_family > max(budget // 2, 1)).label("surplus")).subquery()
    rank = sa.func.row_number().over(
        partition_by=(shared.c.pool, shared.c.day), order_by=(shared.c.surplus, *_worst_first(shared))
    )
    ranked = sa.select(shared.c.id, shared.c.exempt, rank.label("rank")).subquery()
    return sa.select(ranked.c.id).where(ranked.c.rank > budget, ~ranked.c.exempt)


def _worst_first(incidents: sa.Subquery) -> tuple[sa.ColumnElement[Any], ...]:
    return incidents.c.priority.desc(), incidents.c.flows.desc(), incidents.c.score.desc(), incidents.c.id
