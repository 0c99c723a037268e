"""Count the flows that retention has cleared"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("runs", sa.Column("cleared_flows", sa.BigInteger(), server_default="0", nullable=False))
    # The first release's segments have no count, and are never cleared. They end where the counted ones begin.
    op.execute("""
        UPDATE runs SET cleared_flows = flows - (
            SELECT CASE WHEN count(*) = count(segments.flows) THEN coalesce(sum(segments.flows), 0)
                ELSE coalesce(sum(segments.flows) + min(first_row) FILTER (WHERE size > 0), runs.flows) END
            FROM segments WHERE run_id = runs.id
        ) WHERE kind = 'sensor'
    """)
