"""Cases. Their state, verdict and owner are those of their incidents, so nothing here can disagree with the queue."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import Table
from app.store.tables.base import Record, link, part_of


class Case(Record):
    __tablename__ = "cases"

    merged_into: Mapped[int | None] = mapped_column(index=True)
    """Where links to it now lead. It is no foreign key, so that a backup can restore the rows in order."""


class CaseMember(Table):
    """The one case that an incident or a lead is in."""

    __tablename__ = "case_members"
    __table_args__ = (
        sa.Index("ix_case_members_case", "case_id", "raised", "incident_id"),
        sa.Index("ix_case_members_raised", "raised", "case_id", "incident_id", "opens", "host"),
    )

    incident_id: Mapped[int] = part_of("incidents")
    case_id: Mapped[int] = mapped_column(sa.ForeignKey("cases.id", ondelete="CASCADE"))
    host: Mapped[str | None]
    """The inside host that it is about."""
    linked: Mapped[list[Any]]
    """That host, and those that it moved to."""
    raised: Mapped[bool]
    """False for a lead that is only context: it neither opened the case nor has been in the queue."""
    opens: Mapped[bool]
    """Whether it is one of the independent leads that opened the case."""


class CaseHost(Table):
    """A time in which a host's new incidents join a case. Runs stay apart: two networks may use one address."""

    __tablename__ = "case_hosts"
    __table_args__ = (sa.Index("ix_case_hosts_address", "run_id", "address"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = link("cases", "CASCADE")
    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id", ondelete="CASCADE"))
    address: Mapped[str]
    first_seen: Mapped[datetime]
    last_seen: Mapped[datetime]
