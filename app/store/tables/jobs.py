"""Background jobs, and the workers that run them."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import Table, now
from app.store.tables.base import Record, link, part_of

JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class Job(Record):
    __tablename__ = "jobs"

    kind: Mapped[str]
    title: Mapped[str]
    request: Mapped[dict[str, Any]]
    dataset_id: Mapped[int | None] = link("datasets", "SET NULL")
    model_id: Mapped[int | None] = link("models", "SET NULL")
    user: Mapped[str]
    state: Mapped[str] = mapped_column(default="queued", index=True)
    """A `JobState`."""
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


class Piece(Table):
    """A part of a running job that another worker may do."""

    __tablename__ = "job_pieces"

    job_id: Mapped[int] = part_of("jobs")
    attempt: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[str]
    """queued, running, or ended once its task has ended or the job's own process has taken it."""
    heartbeat: Mapped[datetime | None]
    outcome: Mapped[bytes | None]


class Worker(Table):
    """A running worker. One that stops cleanly takes its row away."""

    __tablename__ = "workers"

    machine: Mapped[str] = mapped_column(primary_key=True)
    process: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    queues: Mapped[list[Any]] = mapped_column(server_default="[]")
    started: Mapped[datetime]
    heartbeat: Mapped[datetime]
