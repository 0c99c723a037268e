"""Keep which page told of an incident, so that closing it can resolve the page."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("page_key", sa.Text()))
