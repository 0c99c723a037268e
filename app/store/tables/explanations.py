"""Stored explanations."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import Table
from app.store.tables.base import part_of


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
