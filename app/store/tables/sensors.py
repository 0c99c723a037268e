"""Live sensors."""

from datetime import datetime
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.tables.base import Record, link
from app.store.tables.models import StoredModel


class Sensor(Record):
    __tablename__ = "sensors"

    interface: Mapped[str] = mapped_column(unique=True)
    filter: Mapped[str] = mapped_column(default="")
    model_id: Mapped[int | None] = link("models", "SET NULL")
    model: Mapped[StoredModel | None] = relationship()
    wanted: Mapped[bool] = mapped_column(default=True)
    """Whether it should be capturing."""
    attempt: Mapped[int] = mapped_column(default=0)
    heartbeat: Mapped[datetime | None]
    health: Mapped[dict[str, Any]] = mapped_column(default=dict)
    error: Mapped[str | None]
