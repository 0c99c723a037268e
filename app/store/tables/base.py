"""What the tables share."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.store.database import Table, now


class Record(Table):
    """A row with its own address. Ids are never reused, so an old link cannot lead to something else."""

    __abstract__ = True
    __table_args__: Any = {"sqlite_autoincrement": True}  # noqa: RUF012

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    created: Mapped[datetime] = mapped_column(default=now)


def link(table: str, on_delete: str, **settings: Any) -> Any:
    return mapped_column(sa.ForeignKey(f"{table}.id", ondelete=on_delete), index=True, **settings)


def part_of(table: str) -> Any:
    """A key that names another row, and goes when that row does."""
    return mapped_column(sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), primary_key=True)
