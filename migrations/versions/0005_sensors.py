"""Add pushes, pinned packets, sensors' names and segments' times"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "pushes",
        sa.Column("sensor_id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.Column("flows", sa.Integer(), nullable=False),
        sa.Column("file", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["sensor_id"], ["sensors.id"], name=op.f("fk_pushes_sensor_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sensor_id", "digest", name=op.f("pk_pushes")),
    )
    with op.batch_alter_table("pushes", schema=None) as batch_op:
        batch_op.create_index("ix_pushes_waiting", ["sensor_id", "file"], unique=False)

    op.create_table(
        "pins",
        sa.Column("incident_id", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("full", sa.Boolean(), nullable=False),
        sa.Column("frames", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name=op.f("fk_pins_incident_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("incident_id", name=op.f("pk_pins")),
    )
    with op.batch_alter_table("pins", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_pins_size"), ["size"], unique=False)

    with op.batch_alter_table("segments", schema=None) as batch_op:
        batch_op.add_column(sa.Column("created", sa.DateTime(), nullable=True))
        batch_op.add_column(sa.Column("flows", sa.BigInteger(), nullable=True))
        batch_op.add_column(sa.Column("size", sa.BigInteger(), nullable=True))
        batch_op.add_column(sa.Column("first_time", sa.DateTime(), nullable=True))
        batch_op.add_column(sa.Column("last_time", sa.DateTime(), nullable=True))
        batch_op.create_index(batch_op.f("ix_segments_last_time"), ["last_time"], unique=False)

    op.add_column("sensors", sa.Column("name", sa.Text(), nullable=True))
    op.execute("UPDATE sensors SET name = interface")
    with op.batch_alter_table("sensors", table_kwargs={"sqlite_autoincrement": True}) as batch_op:
        batch_op.alter_column("name", existing_type=sa.Text(), nullable=False)
        batch_op.add_column(sa.Column("machine", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("saves", sa.BigInteger(), server_default="0", nullable=False))
        batch_op.add_column(sa.Column("heard", sa.DateTime(), nullable=True))
        batch_op.add_column(sa.Column("warning", sa.Text(), nullable=True))
        batch_op.alter_column("interface", existing_type=sa.TEXT(), nullable=True)
        batch_op.drop_constraint(batch_op.f("uq_sensors_interface"), type_="unique")
        batch_op.create_unique_constraint(batch_op.f("uq_sensors_name"), ["name"])
