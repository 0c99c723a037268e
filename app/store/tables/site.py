"""Site-wide choices and the audit log."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import Table
from app.store.tables.base import Record


class Preference(Table):
    """One site-wide choice, such as the active model."""

    __tablename__ = "preferences"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Any] = mapped_column(sa.JSON)


class AuditEntry(Record):
    __tablename__ = "audit_log"

    user: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]
