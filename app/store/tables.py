"""The SQL tables. A change here needs a migration in `migrations/versions`."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import Table, now

ROLES = ("viewer", "analyst", "admin")


class _Record(Table):
    """A row with its own address. Ids are never reused, so an old link cannot lead to something else."""

    __abstract__ = True
    __table_args__: Any = {"sqlite_autoincrement": True}  # noqa: RUF012

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    created: Mapped[datetime] = mapped_column(default=now)


def _link(table: str, on_delete: str, **settings: Any) -> Any:
    return mapped_column(sa.ForeignKey(f"{table}.id", ondelete=on_delete), index=True, **settings)


class User(_Record):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str]
    role: Mapped[str]
    enabled: Mapped[bool] = mapped_column(default=True)

    def may(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Preference(Table):
    """One site-wide choice, such as the active model."""

    __tablename__ = "preferences"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Any] = mapped_column(sa.JSON)


class AuditEntry(_Record):
    __tablename__ = "audit_log"

    user: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]


class Dataset(_Record):
    __tablename__ = "datasets"

    name: Mapped[str]
    state: Mapped[str] = mapped_column(default="uploading")
    """uploading, uploaded, or ready once its flows are stored."""
    folder: Mapped[str]
    """Holds the uploaded files. Like every stored path, it is relative to the data directory."""
    file: Mapped[str | None]
    """The flow table."""
    read_options: Mapped[dict[str, Any]] = mapped_column(default=dict)
    receipt: Mapped[dict[str, Any]] = mapped_column(default=dict)
    profile: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    synthetic: Mapped[bool] = mapped_column(default=False)

    @property
    def is_capture(self) -> bool:
        return "packets" in self.receipt

    @property
    def is_labelled(self) -> bool:
        return any(self.receipt.get("groups", {}).values())


class SavedMapping(Table):
    """How to read the next table that has the same header."""

    __tablename__ = "mappings"

    signature: Mapped[str] = mapped_column(primary_key=True)
    mapping: Mapped[dict[str, Any]]


class Job(_Record):
    __tablename__ = "jobs"

    kind: Mapped[str]
    title: Mapped[str]
    request: Mapped[dict[str, Any]]
    dataset_id: Mapped[int | None] = _link("datasets", "SET NULL")
    model_id: Mapped[int | None] = _link("models", "SET NULL")
    user: Mapped[str]
    state: Mapped[str] = mapped_column(default="queued", index=True)
    """queued, running, done, failed or cancelled."""
    attempt: Mapped[int] = mapped_column(default=0)
    interruptions: Mapped[int] = mapped_column(default=0)
    stage: Mapped[str] = mapped_column(default="")
    progress: Mapped[float] = mapped_column(default=0.0)
    curves: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    log: Mapped[str] = mapped_column(default="", deferred=True)
    error: Mapped[str | None]
    result: Mapped[dict[str, Any]] = mapped_column(default=dict)
    started: Mapped[datetime | None]
    heartbeat: Mapped[datetime | None]
    finished: Mapped[datetime | None]

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def seconds_left(self) -> float | None:
        if self.state != "running" or not self.started or self.progress < 0.08:
            return None
        return (now() - self.started).total_seconds() * (1 - self.progress) / self.progress


class StoredModel(_Record):
    __tablename__ = "models"

    name: Mapped[str]
    file: Mapped[str]
    manifest: Mapped[dict[str, Any]]
    metrics: Mapped[dict[str, Any]]
    """The report's headline figures, for lists."""
    report: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    synthetic: Mapped[bool] = mapped_column(default=False)


class Sensor(_Record):
    __tablename__ = "sensors"

    interface: Mapped[str] = mapped_column(unique=True)
    filter: Mapped[str] = mapped_column(default="")
    model_id: Mapped[int | None] = _link("models", "SET NULL")
    model: Mapped[StoredModel | None] = relationship()
    wanted: Mapped[bool] = mapped_column(default=True)
    """Whether it should be capturing."""
    attempt: Mapped[int] = mapped_column(default=0)
    heartbeat: Mapped[datetime | None]
    health: Mapped[dict[str, Any]] = mapped_column(default=dict)
    error: Mapped[str | None]


class Run(_Record):
    """Flows with their scores. It holds its own copy of them, so it outlives the dataset and the model."""

    __tablename__ = "runs"

    kind: Mapped[str]
    """scoring, sensor, evaluation, or test for the part that training held out."""
    name: Mapped[str]
    dataset_id: Mapped[int | None] = _link("datasets", "SET NULL")
    dataset: Mapped[Dataset | None] = relationship()
    sensor_id: Mapped[int | None] = _link("sensors", "SET NULL")
    model_id: Mapped[int | None] = _link("models", "SET NULL")
    model: Mapped[StoredModel | None] = relationship()
    model_name: Mapped[str | None]
    """As it was when the flows were scored."""
    flows: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    spellings: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    evaluation: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    synthetic: Mapped[bool] = mapped_column(default=False)


class Segment(Table):
    """One Parquet file of a run's flows."""

    __tablename__ = "segments"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    first_row: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    file: Mapped[str]


class Incident(_Record):
    __tablename__ = "incidents"
    __table_args__ = (sa.UniqueConstraint("run_id", "key"), {"sqlite_autoincrement": True})

    run_id: Mapped[int] = _link("runs", "CASCADE")
    run: Mapped[Run] = relationship()
    key: Mapped[str]
    state: Mapped[str] = mapped_column(default="open", index=True)
    """open, closed, or superseded by a later scoring of the same dataset."""
    verdict: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=0)
    """Counts verdicts, so that one analyst cannot overwrite another's unseen."""
    family: Mapped[str] = mapped_column(index=True)
    pathway: Mapped[str]
    title: Mapped[str]
    evidence: Mapped[str]
    severity: Mapped[int]
    """An index into `ml.incidents.SEVERITIES`."""
    score: Mapped[float]
    flows: Mapped[int] = mapped_column(sa.BigInteger)
    source_count: Mapped[int]
    target_count: Mapped[int]
    top_source: Mapped[str | None]
    top_target: Mapped[str | None]
    ports: Mapped[list[Any]]
    first_seen: Mapped[datetime | None]
    last_seen: Mapped[datetime | None]
    alerts: Mapped[list[Any]] = mapped_column(deferred=True)
    """A few of its flows to look at first, as pairs of row and score."""
    members: Mapped[bytes] = mapped_column(deferred=True)
    """Every flow's row in the run, packed by `app.store.incidents`."""
    hosts: Mapped[list["IncidentHost"]] = relationship(
        cascade="all, delete-orphan", passive_deletes=True, order_by="IncidentHost.flows.desc()"
    )
    activity: Mapped[list["Activity"]] = relationship(
        cascade="all, delete-orphan", passive_deletes=True, order_by="Activity.second"
    )
    verdicts: Mapped[list["Verdict"]] = relationship(passive_deletes=True, order_by="Verdict.id.desc()")


class IncidentHost(Table):
    __tablename__ = "incident_hosts"

    incident_id: Mapped[int] = mapped_column(sa.ForeignKey("incidents.id", ondelete="CASCADE"), primary_key=True)
    side: Mapped[str] = mapped_column(primary_key=True)
    """source or target."""
    address: Mapped[str] = mapped_column(primary_key=True, index=True)
    flows: Mapped[int] = mapped_column(sa.BigInteger)


class Activity(Table):
    """How many of an incident's flows began in one span of time."""

    __tablename__ = "activity"

    incident_id: Mapped[int] = mapped_column(sa.ForeignKey("incidents.id", ondelete="CASCADE"), primary_key=True)
    second: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    """The span's start, in seconds since 1970."""
    flows: Mapped[int] = mapped_column(sa.BigInteger)


class Verdict(_Record):
    __tablename__ = "verdicts"

    incident_id: Mapped[int] = _link("incidents", "CASCADE")
    user: Mapped[str]
    verdict: Mapped[str]
    note: Mapped[str]


class Explanation(Table):
    __tablename__ = "explanations"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    row: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    method: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]
