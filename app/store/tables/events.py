"""Stored events."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Record, link


class EventFile(Record):
    """One Parquet file of a run's events, in time order. The times of two files may overlap."""

    __tablename__ = "event_files"

    run_id: Mapped[int] = link("runs", "CASCADE")
    file: Mapped[str]
    events: Mapped[int] = mapped_column(sa.BigInteger)
    size: Mapped[int] = mapped_column(sa.BigInteger)
    first_time: Mapped[datetime]
    last_time: Mapped[datetime] = mapped_column(index=True)
