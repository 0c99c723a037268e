"""Keep the events of datasets, runs and pushes, and what a sensor cannot detect"""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "event_files",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("events", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("first_time", sa.DateTime(), nullable=False),
        sa.Column("last_time", sa.DateTime(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_event_files_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_event_files")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_event_files_run_id"), "event_files", ["run_id"])
    op.create_index(op.f("ix_event_files_last_time"), "event_files", ["last_time"])
    op.add_column("datasets", sa.Column("event_file", sa.Text(), nullable=True))
    op.add_column("pushes", sa.Column("events", sa.Integer(), server_default="0", nullable=False))
    op.add_column("sensors", sa.Column("visibility", sa.JSON(), server_default="{}", nullable=False))
