"""Trained models."""

from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Record


class StoredModel(Record):
    __tablename__ = "models"

    name: Mapped[str]
    file: Mapped[str]
    manifest: Mapped[dict[str, Any]]
    metrics: Mapped[dict[str, Any]]
    """The report's headline figures, for lists."""
    report: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    synthetic: Mapped[bool] = mapped_column(default=False)
