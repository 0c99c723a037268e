"""Index incidents in the queue's own order, so that a page of many equal leads is not sorted"""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    op.drop_index("ix_incidents_priority", "incidents")
    op.create_index("ix_incidents_priority", "incidents", ["state", sa.text("priority DESC"), sa.text("flows DESC")])
