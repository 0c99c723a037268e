"""Keep why a receiver refused a message, and what people were last told of an incident."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("refusal", sa.Text()))
    op.add_column("deliveries", sa.Column("told_status", sa.Text()))
