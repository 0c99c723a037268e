"""Runs migrations on the connection that `app.store.database.migrate` hands over."""

from alembic import context

from app.store.database import UtcTime
from app.store.tables import Table

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
    # A migration must not import the app's own types, which may change after it is written.
    render_item=lambda kind, item, _: "sa.DateTime()" if isinstance(item, UtcTime) else False,
)
with context.begin_transaction():
    context.run_migrations()
