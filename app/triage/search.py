"""Filtering and sorting incidents. A search is the triage page's query string."""

from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, field_validator

from app.store.tables import Incident, IncidentHost
from ml.incidents import SEVERITIES

SORTS = {
    "severity": Incident.severity,
    "title": Incident.title,
    "flows": Incident.flows,
    "score": Incident.score,
    "last_seen": Incident.last_seen,
}


class Search(BaseModel):
    state: Literal["open", "closed", "superseded", "any"] = "open"
    family: str | None = None
    severity: Literal["low", "medium", "high"] | None = None
    verdict: str | None = None
    address: str | None = None
    side: Literal["source", "target"] | None = None
    run: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    sort: Literal["severity", "title", "flows", "score", "last_seen"] = "severity"
    order: Literal["down", "up"] = "down"

    @field_validator("address")
    @classmethod
    def _as_stored(cls, address: str) -> str:
        try:
            return str(ip_address(address.strip()))
        except ValueError:
            raise ValueError("give one whole IPv4 or IPv6 address") from None

    @field_validator("since", "until")
    @classmethod
    def _in_utc(cls, time: datetime) -> datetime:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        equal = {
            Incident.state: None if self.state == "any" else self.state,
            Incident.family: self.family,
            Incident.severity: self.severity and SEVERITIES.index(self.severity),
            Incident.verdict: self.verdict,
            Incident.run_id: self.run,
        }
        conditions = [column == value for column, value in equal.items() if value is not None]
        if self.address:
            hosts = sa.select(IncidentHost.incident_id).filter_by(address=self.address)
            conditions.append(Incident.id.in_(hosts.filter_by(side=self.side) if self.side else hosts))
        if self.since:
            conditions.append(Incident.last_seen >= self.since)
        if self.until:
            conditions.append(Incident.first_seen < self.until)
        return conditions

    def query(self) -> sa.Select[Incident]:
        first = SORTS[self.sort].desc() if self.order == "down" else SORTS[self.sort].asc()
        order = (first.nulls_last(), Incident.flows.desc(), Incident.id)
        return sa.select(Incident).where(*self.conditions()).order_by(*order)
