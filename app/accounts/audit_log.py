"""Searching the audit log."""

from datetime import UTC, date, datetime, time, tzinfo

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.store.database import db
from app.store.tables import AuditEntry


class AuditFilter(BaseModel):
    user: str | None = None
    text: str | None = Field(default=None, description="Found in the action or its subject, in any case.")
    since: date | None = Field(default=None, description="The first day.", ge=date(1970, 1, 1), le=date(9000, 1, 1))
    until: date | None = Field(default=None, description="The last day.", ge=date(1970, 1, 1), le=date(9000, 1, 1))


def entries(wanted: AuditFilter, zone: tzinfo = UTC) -> sa.Select[AuditEntry]:
    """The matching entries, newest first. Days are those of `zone`."""
    query = sa.select(AuditEntry).order_by(AuditEntry.id.desc())
    if wanted.user:
        query = query.where(AuditEntry.user == wanted.user)
    if wanted.text:
        columns = AuditEntry.action, AuditEntry.subject
        query = query.where(sa.or_(*(column.icontains(wanted.text, autoescape=True) for column in columns)))
    if wanted.since:
        query = query.where(AuditEntry.created >= datetime.combine(wanted.since, time.min, zone))
    if wanted.until:
        query = query.where(AuditEntry.created <= datetime.combine(wanted.until, time.max, zone))
    return query


def actors() -> list[str]:
    return list(db.session.scalars(sa.select(AuditEntry.user).distinct().order_by(AuditEntry.user)))
