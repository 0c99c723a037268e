"""Link a duplicate from a new scoring to the incident that was triaged"""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    connection = op.get_bind()
    # SQLite copies the table to add a link, and would then give out the ids of deleted incidents again.
    counter = sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'incidents'")
    last_id = connection.scalar(counter) if connection.dialect.name == "sqlite" else None
    with op.batch_alter_table("incidents", table_kwargs={"sqlite_autoincrement": True}) as batch_op:
        batch_op.add_column(sa.Column("original_id", sa.Integer(), nullable=True))
        batch_op.create_index("ix_incidents_original_id", ["original_id"])
        batch_op.create_foreign_key(
            "fk_incidents_original_id", "incidents", ["original_id"], ["id"], ondelete="SET NULL"
        )
    if last_id:
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'incidents'")
        connection.execute(sa.text("INSERT INTO sqlite_sequence VALUES ('incidents', :last_id)"), {"last_id": last_id})
