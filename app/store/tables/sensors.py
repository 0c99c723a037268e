"""Live sensors, the flows that they push and the packets that they pin."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import Table, now
from app.store.tables.base import Record, link, part_of
from app.store.tables.models import StoredModel


class Sensor(Record):
    __tablename__ = "sensors"

    name: Mapped[str] = mapped_column(unique=True)
    interface: Mapped[str | None]
    """None for a sensor that pushes its flows."""
    machine: Mapped[str | None]
    """Where the interface is, in an install that spans machines."""
    filter: Mapped[str] = mapped_column(default="")
    model_id: Mapped[int | None] = link("models", "SET NULL")
    model: Mapped[StoredModel | None] = relationship()
    wanted: Mapped[bool] = mapped_column(default=True)
    """Whether it should be capturing, or pushing."""
    attempt: Mapped[int] = mapped_column(default=0)
    saves: Mapped[int] = mapped_column(sa.BigInteger, default=0, server_default="0")
    """Counts what it has stored, so that it can tell whether a commit went through before the connection broke."""
    heartbeat: Mapped[datetime | None]
    """The heartbeat of the process that scores its flows."""
    heard: Mapped[datetime | None]
    """When it last reported statistics or pushed flows."""
    health: Mapped[dict[str, Any]] = mapped_column(default=dict)
    visibility: Mapped[dict[str, Any]] = mapped_column(default=dict, server_default="{}")
    """`blind_spots` and `inferred_home`, each with reasons by name, and the sentences of `partial_blind_spots`."""
    warning: Mapped[str | None]
    """Why its model is not to be trusted, or is not being used."""
    error: Mapped[str | None]
    removed: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    """The row stays, since it ties together the runs that an incident's flows may span."""
    position: Mapped[dict[str, Any]] = mapped_column(default=dict, server_default="{}", deferred=True)
    """For a log follower, how far the flows that it has pushed reach in each file."""


class Push(Table):
    """A batch of flows from a sensor. The row outlives the file, so that a repeat is recognised."""

    __tablename__ = "pushes"
    __table_args__ = (sa.Index("ix_pushes_waiting", "sensor_id", "file"),)

    sensor_id: Mapped[int] = part_of("sensors")
    digest: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[datetime] = mapped_column(default=now)
    flows: Mapped[int]
    events: Mapped[int] = mapped_column(default=0, server_default="0")
    file: Mapped[str | None]
    """Its flows and events, until they have been scored."""


class Pin(Table):
    """The packets that a sensor has kept for an incident."""

    __tablename__ = "pins"

    incident_id: Mapped[int] = part_of("incidents")
    size: Mapped[int] = mapped_column(index=True)
    full: Mapped[bool]
    frames: Mapped[bytes] = mapped_column(deferred=True)
