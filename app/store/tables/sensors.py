"""Live sensors, the flows that they push, the packets that they pin and the baselines that they learn."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import Table, now
from app.store.tables.base import Record, link, part_of
from app.store.tables.models import StoredModel

Outcome = Literal["passed", "rejected", "failed", "interrupted", "outdated", "too little traffic", "rolled back"]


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


class SensorBaseline(Table):
    """A model that a sensor learnt by itself."""

    __tablename__ = "sensor_baselines"

    model_id: Mapped[int] = part_of("models")
    model: Mapped[StoredModel] = relationship()
    sensor_id: Mapped[int] = link("sensors", "CASCADE")
    flows: Mapped[int]
    sampled: Mapped[datetime]
    """When those flows were chosen."""
    learnt_from: Mapped[datetime]
    learnt_until: Mapped[datetime]
    check: Mapped[dict[str, Any] | None]
    """Its latest `app.sensors.baselines.check.BaselineCheck`."""
    adopted: Mapped[datetime | None]
    withdrawn: Mapped[bool] = mapped_column(default=False)
    """Whether it was rolled back or turned off, after which it never returns."""


class BaselineLearning(Table):
    """How far a sensor has got with its next baseline."""

    __tablename__ = "baseline_learning"

    sensor_id: Mapped[int] = part_of("sensors")
    enabled: Mapped[bool]
    stage: Mapped[str]
    """collecting, training or checking."""
    start: Mapped[dict[str, Any] | None]
    """The `app.sensors.baselines.timeline.Position` from which the stage counts traffic."""
    seconds: Mapped[float]
    flows: Mapped[int] = mapped_column(sa.BigInteger)
    """The traffic that the stage has so far."""
    job_id: Mapped[int | None] = link("jobs", "SET NULL")
    candidate_id: Mapped[int | None] = link("models", "SET NULL")
    outcome: Mapped[str | None]
    """The `Outcome` of the last round, with its `reason` and when it `ended`. For a rollback the reason is a user."""
    reason: Mapped[str] = mapped_column(default="")
    ended: Mapped[datetime | None]
    setbacks: Mapped[int]
    """How many rounds in a row have come to nothing."""
