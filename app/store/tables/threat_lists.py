"""Threat lists."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import now
from app.store.tables.base import Record


class ThreatList(Record):
    __tablename__ = "threat_lists"

    name: Mapped[str] = mapped_column(unique=True)
    origin: Mapped[str] = mapped_column(default="")
    """The scheme and host of its URL, or nothing for an uploaded list. The rest of a URL often holds a key."""
    encrypted_url: Mapped[str] = mapped_column(default="")
    encrypted_authorization: Mapped[str] = mapped_column(default="")
    hours: Mapped[int]
    """Between refreshes."""
    days: Mapped[int]
    """How long its entries count after it was last read."""
    revision: Mapped[int] = mapped_column(default=0)
    """Counts its uploads and URLs, so that a job cannot store what has been replaced meanwhile."""
    upload: Mapped[str | None]
    """A stored file that waits to be read."""
    file: Mapped[str | None]
    """Its entries, in Parquet, each with the time at which it was added."""
    entries: Mapped[int] = mapped_column(default=0)
    doubtful: Mapped[int] = mapped_column(default=0)
    """How many of them would match ordinary traffic."""
    skipped: Mapped[dict[str, Any]] = mapped_column(default=dict)
    asked: Mapped[datetime] = mapped_column(default=now)
    """When a job was last started for it."""
    loaded: Mapped[datetime | None]
    matched: Mapped[datetime | None]
    """Entries that were added up to then have been matched against stored traffic."""
    error: Mapped[str | None]

    @property
    def expires(self) -> datetime | None:
        return self.loaded and self.loaded + timedelta(days=self.days)

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= now()
