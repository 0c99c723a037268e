"""Runs migrations on the connection that `app.store.database.migrate` hands over."""

from typing import Any, Literal

from alembic import context
from sqlalchemy.sql.elements import False_, True_

from app.store.database import UtcTime
from app.store.tables import Table


def render(kind: str, item: Any, _context: Any) -> str | Literal[False]:
    # A migration must not import the app's own types, which may change after it is written.
    if isinstance(item, UtcTime):
        return "sa.DateTime()"
    # Drafts are made on SQLite, whose 0 and 1 PostgreSQL does not take for booleans.
    if kind == "server_default" and isinstance(getattr(item, "arg", None), True_ | False_):
        return f"sa.{item.arg}()"
    return False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
    render_item=render,
)
with context.begin_transaction():
    context.run_migrations()
