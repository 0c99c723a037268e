"""Record each worker's queues, and the state of each piece of a job"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    # Pieces belong to a running attempt, and no attempt outlives the workers' restart.
    op.execute("DELETE FROM job_pieces")
    with op.batch_alter_table("job_pieces") as table:
        table.drop_index("ix_job_pieces_heartbeat")
        table.drop_column("helper")
        table.add_column(sa.Column("state", sa.Text(), nullable=False))
    op.drop_column("jobs", "wants_help")
    op.add_column("workers", sa.Column("queues", sa.JSON(), server_default="[]", nullable=False))
