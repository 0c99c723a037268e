"""Background jobs, and the workers that run them."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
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
    wants_help: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    """Whether other workers may join in and take pieces of it."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def seconds_left(self) -> float | None:
        if self.state != "running" or not self.started or self.progress < 0.08:
            return None
        return (now() - self.started).total_seconds() * (1 - self.progress) / self.progress


class Piece(Table):
    """A part of a running job that one process has taken on."""

    __tablename__ = "job_pieces"

    job_id: Mapped[int] = part_of("jobs")
    attempt: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    helper: Mapped[str | None]
    """Empty for the job's own process."""
    heartbeat: Mapped[datetime | None] = mapped_column(index=True)
    """Set while a helper is at work on it."""
    outcome: Mapped[bytes | None]


class Worker(Table):
    """A running worker. One that stops cleanly takes its row away."""

    __tablename__ = "workers"

    machine: Mapped[str] = mapped_column(primary_key=True)
    process: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    started: Mapped[datetime]
    heartbeat: Mapped[datetime]
