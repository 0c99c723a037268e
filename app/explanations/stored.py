"""Explanations in SQL. They are seeded, so whichever process stores one first has stored the same as any other."""

from typing import Any

import sqlalchemy as sa

from app.store.database import Table, db
from app.store.tables import Explanation

EDITION = 2
"""Raised when what is stored changes in shape or method. What an earlier edition stored is worked out again."""


def stored(run_id: int, row: int, method: str) -> dict[str, Any] | None:
    found = db.session.get(Explanation, (run_id, row, method))
    return found.content if found and found.content.get("edition") == EDITION else None


def store(run_id: int, row: int, method: str, content: dict[str, Any]) -> dict[str, Any]:
    content = content | {"edition": EDITION}
    save(Explanation(run_id=run_id, row=row, method=method, content=content))
    return content


def save(record: Table) -> None:
    """Commit a record, unless someone else just has, or what it explains has just been deleted."""
    try:
        db.session.merge(record)
        db.session.commit()
    except (sa.exc.IntegrityError, sa.orm.exc.StaleDataError):
        db.session.rollback()
