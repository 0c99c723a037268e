"""Incidents, what analysts did with them, and the rules that keep some out of the queue."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import Table, now
from app.store.tables.base import Record, link, part_of
from app.store.tables.runs import Run

STATES = ("open", "escalated", "closed", "suppressed", "held", "superseded", "lead")
"""An incident is held when the day's budget is spent, and superseded by a later scoring of its dataset."""
QUEUED, CURRENT, RAISED = STATES[:2], STATES[:-2], STATES[:-1]


class Suppression(Record):
    """Keeps matching incidents out of the queue. It says nothing about whether they are attacks."""

    __tablename__ = "suppressions"

    source: Mapped[str | None]
    target: Mapped[str | None]
    domain: Mapped[str | None]
    port: Mapped[int | None]
    family: Mapped[str | None]
    reason: Mapped[str]
    owner: Mapped[str]
    expires: Mapped[datetime]
    lifted: Mapped[bool] = mapped_column(default=False)
    hits: Mapped[int] = mapped_column(default=0)
    last_hit: Mapped[datetime | None]

    @property
    def state(self) -> str:
        return "lifted" if self.lifted else "expired" if self.expires <= now() else "active"


class Incident(Record):
    __tablename__ = "incidents"
    __table_args__ = (
        sa.UniqueConstraint("run_id", "key"),
        sa.Index("ix_incidents_queue", "state", "severity", "flows"),
        sa.Index("ix_incidents_priority", "state", sa.column("priority").desc(), sa.column("flows").desc()),
        {"sqlite_autoincrement": True},
    )

    run_id: Mapped[int] = link("runs", "CASCADE")
    run: Mapped[Run] = relationship()
    key: Mapped[str]
    state: Mapped[str] = mapped_column(default="open")
    verdict: Mapped[str | None]
    owner: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=0)
    """Counts its changes, so that nobody overwrites one unseen."""
    changed: Mapped[datetime | None] = mapped_column(index=True)
    """When an analyst last changed it, or it was reopened."""
    reviewed_flows: Mapped[int | None] = mapped_column(sa.BigInteger)
    reviewed_severity: Mapped[int | None]
    """Its `flows` and `plain_severity` at that time."""
    suppression_id: Mapped[int | None] = link("suppressions", "SET NULL")
    suppression: Mapped[Suppression | None] = relationship()
    original_id: Mapped[int | None] = link("incidents", "SET NULL")
    original: Mapped["Incident | None"] = relationship(remote_side="Incident.id")
    """The triaged incident, from an earlier scoring of its dataset, that it was closed as a duplicate of."""
    family: Mapped[str] = mapped_column(index=True)
    group: Mapped[str | None]
    """The kind of threat, from `ml.flows.labels`."""
    technique: Mapped[str | None]
    pathway: Mapped[str]
    title: Mapped[str]
    evidence: Mapped[str]
    next_step: Mapped[str] = mapped_column(server_default="")
    domains: Mapped[list[Any]] = mapped_column(server_default="[]")
    """The names involved, each followed by its registered domain."""
    indicators: Mapped[list[Any]] = mapped_column(server_default="[]")
    """The entries of threat lists that matched."""
    parts: Mapped[dict[str, Any]] = mapped_column(server_default="{}")
    """The signs that make up the score, with their weights."""
    lead: Mapped[bool] = mapped_column(server_default=sa.false())
    """Whether its detector finds it too weak to interrupt anyone. Its state is lead too, until an analyst acts."""
    severity: Mapped[int]
    """An index into `ml.correlation.incidents.SEVERITIES`: `plain_severity`, moved by how critical its hosts are."""
    plain_severity: Mapped[int] = mapped_column(server_default="0")
    succeeded: Mapped[bool] = mapped_column(server_default=sa.false())
    priority: Mapped[int] = mapped_column(server_default="0")
    """This and the next three are a `ml.correlation.priority.Priority`, which `app.store.priority` keeps current."""
    priority_parts: Mapped[dict[str, Any]] = mapped_column(server_default="{}")
    compromise: Mapped[bool] = mapped_column(server_default=sa.false())
    suspect: Mapped[str | None] = mapped_column(index=True)
    score: Mapped[float]
    flows: Mapped[int] = mapped_column(sa.BigInteger)
    source_count: Mapped[int] = mapped_column(index=True)
    target_count: Mapped[int] = mapped_column(index=True)
    top_source: Mapped[str | None]
    top_target: Mapped[str | None]
    ports: Mapped[list[Any]]
    """The busiest first."""
    port_count: Mapped[int] = mapped_column(server_default="0")
    spark: Mapped[list[Any]] = mapped_column(default=list, server_default="[]")
    """Flows begun in a few equal spans of time."""
    first_seen: Mapped[datetime | None] = mapped_column(index=True)
    last_seen: Mapped[datetime | None] = mapped_column(index=True)
    alerts: Mapped[list[Any]] = mapped_column(deferred=True)
    """A few of its flows to look at first, as pairs of row and score."""
    members: Mapped[bytes] = mapped_column(deferred=True)
    """Every flow's row in the run, packed by `app.store.incidents`."""
    hosts: Mapped[list["IncidentHost"]] = relationship(
        cascade="all, delete-orphan", passive_deletes=True, order_by="IncidentHost.flows.desc()"
    )
    activity: Mapped[list["ActivityBin"]] = relationship(
        cascade="all, delete-orphan", passive_deletes=True, order_by="ActivityBin.second"
    )
    history: Mapped[list["HistoryEntry"]] = relationship(passive_deletes=True, order_by="HistoryEntry.id.desc()")


class IncidentHost(Table):
    """One of an incident's busiest hosts."""

    __tablename__ = "incident_hosts"
    __table_args__ = (
        sa.Index("ix_incident_hosts_address", "address", "incident_id"),
        sa.Index("ix_incident_hosts_packed", "packed", "side", "incident_id"),
    )

    incident_id: Mapped[int] = part_of("incidents")
    side: Mapped[str] = mapped_column(primary_key=True)
    """source or target."""
    address: Mapped[str] = mapped_column(primary_key=True)
    packed: Mapped[bytes | None]
    """The address as `app.store.networks` packs it, so that a network is a range."""
    flows: Mapped[int] = mapped_column(sa.BigInteger)


class IncidentDomain(Table):
    """One of an incident's domains in lower case, for searches and suppressions."""

    __tablename__ = "incident_domains"

    incident_id: Mapped[int] = part_of("incidents")
    name: Mapped[str] = mapped_column(primary_key=True)
    defining: Mapped[bool]
    """Whether it is one of the names that together account for the whole incident."""


class IncidentTerms(Table):
    """What some of an incident's flows can be found by, packed by `search_index`. A live incident adds rows."""

    __tablename__ = "incident_terms"

    id: Mapped[int] = mapped_column(primary_key=True)
    incident_id: Mapped[int] = link("incidents", "CASCADE")
    ports: Mapped[str]
    community_ids: Mapped[str]
    sources: Mapped[bytes]
    targets: Mapped[bytes]


class ActivityBin(Table):
    """How many of an incident's flows began in one span of time."""

    __tablename__ = "activity"

    incident_id: Mapped[int] = part_of("incidents")
    second: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    """The span's start, in seconds since 1970."""
    flows: Mapped[int] = mapped_column(sa.BigInteger)


class Change(Record):
    """One action by one analyst, on any number of incidents. It is what an undo takes back."""

    __tablename__ = "changes"

    user: Mapped[str]
    action: Mapped[str]
    """What was done, as the history words it."""
    verdict: Mapped[str | None]
    note: Mapped[str] = mapped_column(default="")
    incidents: Mapped[int] = mapped_column(default=0)
    undoable: Mapped[bool] = mapped_column(default=False)


class HistoryEntry(Table):
    """A line of an incident's history: a change, and how the incident stood before it. Nothing edits one."""

    __tablename__ = "events"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    incident_id: Mapped[int] = link("incidents", "CASCADE")
    change_id: Mapped[int] = link("changes", "CASCADE")
    change: Mapped[Change] = relationship(lazy="joined")
    revision: Mapped[int]
    state: Mapped[str]
    verdict: Mapped[str | None]
    owner: Mapped[str | None]


class SavedView(Record):
    __tablename__ = "views"

    user: Mapped[str]
    name: Mapped[str]
    query: Mapped[str]
    shared: Mapped[bool] = mapped_column(default=False)


class Host(Table):
    """What analysts have said about an address."""

    __tablename__ = "hosts"

    address: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(default="")
    criticality: Mapped[str] = mapped_column(default="normal")
