"""Remember how an incident stood when it was last changed"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("incidents", sa.Column("reviewed_flows", sa.BigInteger(), nullable=True))
    op.add_column("incidents", sa.Column("reviewed_severity", sa.Integer(), nullable=True))
