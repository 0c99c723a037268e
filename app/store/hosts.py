"""The names that analysts gave hosts, and how a host's criticality changes an incident's severity."""

from collections.abc import Iterable

import sqlalchemy as sa

from app.store.daily_budget import HIGH
from app.store.database import changed, db
from app.store.tables import Host, Incident, IncidentHost


def apply_criticality(concerned: sa.ColumnElement[bool]) -> None:
    """One step up with a critical host on either side, and one down if the only target is minor."""

    def rated(criticality: str) -> sa.Select[str]:
        return sa.select(Host.address).filter_by(criticality=criticality)

    critical = Incident.id.in_(sa.select(IncidentHost.incident_id).where(IncidentHost.address.in_(rated("critical"))))
    minor = (Incident.target_count == 1) & Incident.top_target.in_(rated("minor"))
    plain = Incident.plain_severity
    severity = sa.case(
        (critical, sa.case((plain < HIGH, plain + 1), else_=plain)), (minor & (plain > 0), plain - 1), else_=plain
    )
    changed(
        sa.update(Incident).where(concerned, ~Incident.lead, Incident.severity != severity).values(severity=severity)
    )


def names_of(addresses: Iterable[str | None]) -> dict[str, Host]:
    return {host.address: host for host in db.session.scalars(sa.select(Host).where(Host.address.in_(set(addresses))))}
