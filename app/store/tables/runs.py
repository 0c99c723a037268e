"""Scored flows, and their cached explanations."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import Table, now
from app.store.tables.base import Record, link, part_of
from app.store.tables.datasets import Dataset
from app.store.tables.models import StoredModel


class Run(Record):
    """Flows with their scores. It holds its own copy of them, so it outlives the dataset and the model."""

    __tablename__ = "runs"

    kind: Mapped[str]
    """scoring, sensor, evaluation, or test for the part that training held out."""
    name: Mapped[str]
    dataset_id: Mapped[int | None] = link("datasets", "SET NULL")
    dataset: Mapped[Dataset | None] = relationship()
    sensor_id: Mapped[int | None] = link("sensors", "SET NULL")
    model_id: Mapped[int | None] = link("models", "SET NULL")
    model: Mapped[StoredModel | None] = relationship()
    model_name: Mapped[str | None]
    """As it was when the flows were scored."""
    flows: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    """All that were scored, and so the number of the next row."""
    cleared_flows: Mapped[int] = mapped_column(sa.BigInteger, default=0, server_default="0")
    """How many of them retention has deleted."""
    spellings: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    evaluation: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    synthetic: Mapped[bool] = mapped_column(default=False)
    visibility: Mapped[dict[str, Any]] = mapped_column(default=dict, server_default="{}")
    """For a dataset's scoring, what a sensor's `visibility` holds."""

    @property
    def stored_flows(self) -> int:
        return self.flows - self.cleared_flows


class Segment(Table):
    """One Parquet file of a run's flows. Retention never deletes one without `created`."""

    __tablename__ = "segments"

    run_id: Mapped[int] = part_of("runs")
    first_row: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    file: Mapped[str]
    created: Mapped[datetime | None] = mapped_column(default=now)
    flows: Mapped[int] = mapped_column(sa.BigInteger)
    size: Mapped[int | None] = mapped_column(sa.BigInteger)
    first_time: Mapped[datetime | None]
    last_time: Mapped[datetime | None] = mapped_column(index=True)
    """When its earliest and latest flows began."""


class StoredExplanation(Table):
    __tablename__ = "explanations"

    run_id: Mapped[int] = part_of("runs")
    row: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    method: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]


class IncidentSummary(Table):
    """SHAP values of a sample of an incident's flows. One without content has been begun, or has failed."""

    __tablename__ = "incident_summaries"

    incident_id: Mapped[int] = part_of("incidents")
    content: Mapped[dict[str, Any]]
