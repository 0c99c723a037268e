"""Site-wide choices, the audit log, and the forms that were sent."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import Table, now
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


class Submission(Table):
    """A request that must not be carried out twice."""

    __tablename__ = "submissions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[datetime] = mapped_column(default=now, index=True)
    location: Mapped[str | None]
    """Where its answer led. Empty if the answer was no redirect, and None until there is one."""
