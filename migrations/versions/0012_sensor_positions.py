"""Let sensors be removed, and store how far each log follower has read"""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("sensors", sa.Column("removed", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("sensors", sa.Column("position", sa.JSON(), server_default="{}", nullable=False))
