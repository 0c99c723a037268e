"""The names that analysts give hosts, and how much each matters."""

from collections.abc import Callable, Sequence
from ipaddress import ip_address
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.store import search_index, site
from app.store.daily_budget import admit
from app.store.database import db, take_lock
from app.store.hosts import apply_criticality
from app.store.outbox import announce
from app.store.priority import prioritise
from app.store.tables import Host, Incident, IncidentHost
from app.store.tables.incidents import CURRENT, QUEUED
from app.web import concurrent_edits
from ml.errors import InputError
from ml.flows.packed_addresses import packed

LONGEST_ADDRESS = 200


class HostOptions(BaseModel):
    name: str = Field(
        default="", max_length=100, pattern=r"^[^\x00]*$", title="Name", description="Shown beside its address."
    )
    criticality: Literal["minor", "normal", "critical"] = Field(
        default="normal",
        title="Criticality",
        description="A critical host raises its incidents by one step of severity. A minor one lowers those that it is "
        "the only target of.",
    )


def host_at(address: str) -> Host:
    """What has been said about an address, which may be nothing."""
    return db.session.get(Host, address, populate_existing=True) or Host(address=address, **HostOptions().model_dump())


def options_of(host: Host) -> HostOptions:
    return HostOptions.model_validate(host, from_attributes=True)


def describe_host(address: str, edit: Callable[[HostOptions], HostOptions], user: str) -> Host:
    """Name and rate a host, by an edit of what is stored now. Its incidents' severity follows at once."""
    take_lock("incidents")
    before = options_of(host_at(address))
    after = edit(before)
    if differences := concurrent_edits.described(before, after):
        host = db.session.merge(Host(address=address, **after.model_dump()))
        if after == HostOptions():
            db.session.delete(host)
        site.audit(user, "changed a host", f"{address}: {differences}")
        db.session.flush()
    if before.criticality != after.criticality:
        own = _listing(address)
        apply_criticality(own)
        prioritise(own)
        announce(own & Incident.state.in_(QUEUED), "update")
        admit(own)
    db.session.commit()
    return host_at(address)


def canonical_address(address: str) -> str:
    """An address as flows spell it. Some sensors log hardware addresses, so other text is let through."""
    try:
        return str(ip_address(address))
    except ValueError:
        if len(address) > LONGEST_ADDRESS or not address.isprintable():
            raise InputError("That is no address.") from None
        return address


def incidents_of(address: str, most: int) -> tuple[Sequence[Incident], int]:
    """A host's most severe and latest incidents, and how many it has."""
    query = sa.select(Incident).where(incidents_with(address), Incident.state.in_(CURRENT))
    latest = db.session.scalars(
        query.order_by(Incident.severity.desc(), Incident.last_seen.desc().nulls_last()).limit(most)
    )
    return latest.all(), db.session.scalar(query.with_only_columns(sa.func.count())) or 0


def incidents_with(address: str) -> sa.ColumnElement[bool]:
    return search_index.touches(address) if packed(address) else _listing(address)


def _listing(address: str) -> sa.ColumnElement[bool]:
    return Incident.id.in_(sa.select(IncidentHost.incident_id).filter_by(address=address))
