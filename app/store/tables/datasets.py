"""Uploaded data."""

from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import Table
from app.store.tables.base import Record


class Dataset(Record):
    __tablename__ = "datasets"

    name: Mapped[str]
    state: Mapped[str] = mapped_column(default="uploading")
    """uploading, uploaded, or ready once its flows are stored."""
    folder: Mapped[str]
    """Holds the uploaded files. Like every stored path, it is relative to the data directory."""
    file: Mapped[str | None]
    """The flow table."""
    event_file: Mapped[str | None]
    """Its events, if it has any."""
    read_options: Mapped[dict[str, Any]] = mapped_column(default=dict)
    receipt: Mapped[dict[str, Any]] = mapped_column(default=dict)
    profile: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    synthetic: Mapped[bool] = mapped_column(default=False)

    @property
    def is_capture(self) -> bool:
        return "packets" in self.receipt

    @property
    def has_unread_events(self) -> bool:
        """Whether its format has events, but the release that read it knew none."""
        has_events = self.is_capture or self.receipt.get("format", "").startswith(("Zeek", "Suricata"))
        return has_events and "events" not in self.receipt

    @property
    def is_labelled(self) -> bool:
        return any(self.receipt.get("groups", {}).values())


class SavedMapping(Table):
    """How to read the next table that has the same header."""

    __tablename__ = "mappings"

    signature: Mapped[str] = mapped_column(primary_key=True)
    mapping: Mapped[dict[str, Any]]
