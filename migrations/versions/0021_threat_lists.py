"""Keep threat lists"""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    texts = ("name", "origin", "encrypted_url", "encrypted_authorization")
    numbers = ("id", "hours", "days", "revision", "entries", "doubtful")
    op.create_table(
        "threat_lists",
        *(sa.Column(name, sa.Integer(), nullable=False) for name in numbers),
        *(sa.Column(name, sa.Text(), nullable=False) for name in texts),
        *(sa.Column(name, sa.Text(), nullable=True) for name in ("upload", "file", "error")),
        *(sa.Column(name, sa.DateTime(), nullable=False) for name in ("created", "asked")),
        *(sa.Column(name, sa.DateTime(), nullable=True) for name in ("loaded", "matched")),
        sa.Column("skipped", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_threat_lists")),
        sa.UniqueConstraint("name", name=op.f("uq_threat_lists_name")),
        sqlite_autoincrement=True,
    )
