"""Caches explanations in SQL. They are seeded, so every process computes the same result."""

from typing import Any

import sqlalchemy as sa

from app.store.database import Table, db, upsert
from app.store.tables import StoredExplanation

EDITION = 2
"""Increase this when the stored format or the method changes. Entries of other editions are computed again."""


def stored(run_id: int, row: int, method: str) -> dict[str, Any] | None:
    return current(sa.select(StoredExplanation.content).filter_by(run_id=run_id, row=row, method=method))


def current(query: sa.Select) -> dict[str, Any] | None:
    content = db.session.scalar(query)
    return content if content and content.get("edition") == EDITION else None


def store(table: type[Table], content: dict[str, Any], **key: Any) -> dict[str, Any]:
    """Commit some content, unless what it explains has been deleted meanwhile."""
    content = content | {"edition": EDITION}
    try:
        upsert(table, content=content, **key)
        db.session.commit()
    except sa.exc.IntegrityError:
        db.session.rollback()
    return content
