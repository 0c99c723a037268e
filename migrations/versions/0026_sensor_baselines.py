"""Let sensors learn baselines by themselves. A model that a sensor has already counts as chosen, and stays"""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def _link(table: str, column: str, other: str, on_delete: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{other}.id"], name=op.f(f"fk_{table}_{column}"), ondelete=on_delete)


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        # An earlier copy of this table lost the option, so the number of a deleted job was given to the next.
        with op.batch_alter_table("jobs", recreate="always", table_kwargs={"sqlite_autoincrement": True}):
            pass
    op.add_column("models", sa.Column("automatic", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.create_table(
        "sensor_baselines",
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("model_id", "sensor_id", "flows")),
        *(sa.Column(name, sa.DateTime(), nullable=False) for name in ("sampled", "learnt_from", "learnt_until")),
        sa.Column("check", sa.JSON(), nullable=True),
        sa.Column("adopted", sa.DateTime(), nullable=True),
        sa.Column("withdrawn", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("model_id", name=op.f("pk_sensor_baselines")),
        _link("sensor_baselines", "model_id", "models", "CASCADE"),
        _link("sensor_baselines", "sensor_id", "sensors", "CASCADE"),
    )
    op.create_index(op.f("ix_sensor_baselines_sensor_id"), "sensor_baselines", ["sensor_id"])
    op.create_table(
        "baseline_learning",
        sa.Column("sensor_id", sa.Integer(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("start", sa.JSON(), nullable=True),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("flows", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=True) for name in ("job_id", "candidate_id")),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("ended", sa.DateTime(), nullable=True),
        sa.Column("setbacks", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("sensor_id", name=op.f("pk_baseline_learning")),
        _link("baseline_learning", "sensor_id", "sensors", "CASCADE"),
        _link("baseline_learning", "job_id", "jobs", "SET NULL"),
        _link("baseline_learning", "candidate_id", "models", "SET NULL"),
    )
    for column in ("job_id", "candidate_id"):
        op.create_index(op.f(f"ix_baseline_learning_{column}"), "baseline_learning", [column])
