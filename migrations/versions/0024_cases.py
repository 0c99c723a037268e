"""Group incidents into cases. A worker then adds those that are already stored"""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def _part_of(table: str, column: str, other: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{other}.id"], name=op.f(f"fk_{table}_{column}"), ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "cases",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.Column("merged_into", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_cases")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_cases_merged_into"), "cases", ["merged_into"])
    op.create_table(
        "case_members",
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("incident_id", "case_id")),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("linked", sa.JSON(), nullable=False),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("raised", "opens")),
        sa.PrimaryKeyConstraint("incident_id", name=op.f("pk_case_members")),
        _part_of("case_members", "incident_id", "incidents"),
        _part_of("case_members", "case_id", "cases"),
    )
    op.create_index("ix_case_members_case", "case_members", ["case_id", "raised", "incident_id"])
    op.create_index("ix_case_members_raised", "case_members", ["raised", "case_id", "incident_id", "opens", "host"])
    op.create_table(
        "case_hosts",
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("id", "case_id", "run_id")),
        sa.Column("address", sa.Text(), nullable=False),
        *(sa.Column(name, sa.DateTime(), nullable=False) for name in ("first_seen", "last_seen")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_case_hosts")),
        _part_of("case_hosts", "case_id", "cases"),
        _part_of("case_hosts", "run_id", "runs"),
    )
    op.create_index(op.f("ix_case_hosts_case_id"), "case_hosts", ["case_id"])
    op.create_index("ix_case_hosts_address", "case_hosts", ["run_id", "address"])
