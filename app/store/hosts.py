"""The names that analysts gave hosts, and how a host's criticality changes an incident's severity."""

from collections.abc import Iterable

import sqlalchemy as sa

from app.store.daily_budget import HIGH
from app.store.database import changed, db
from app.store.tables import Host, Incident, IncidentHost

_CRITICAL, _MINOR = (sa.select(Host.address).filter_by(criticality=name) for name in ("critical", "minor"))
RATING = sa.case(
    (Incident.id.in_(sa.select(IncidentHost.incident_id).where(IncidentHost.address.in_(_CRITICAL))), "critical"),
    ((Incident.target_count == 1) & Incident.top_target.in_(_MINOR), "minor"),
)
"""In SQL: critical with a critical host on either side, and minor if the only target is."""


def apply_criticality(concerned: sa.ColumnElement[bool]) -> None:
    """Move severity one step up or down by the `RATING`."""
    plain = Incident.plain_severity
    raised, lowered = sa.case((plain < HIGH, plain + 1), else_=plain), sa.case((plain > 0, plain - 1), else_=plain)
    severity = sa.case({"critical": raised, "minor": lowered}, value=RATING, else_=plain)
    changed(
        sa.update(Incident).where(concerned, ~Incident.lead, Incident.severity != severity).values(severity=severity)
    )


def names_of(addresses: Iterable[str | None]) -> dict[str, Host]:
    return {host.address: host for host in db.session.scalars(sa.select(Host).where(Host.address.in_(set(addresses))))}
