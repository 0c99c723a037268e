"""Owners, history, suppressions, hosts and saved views"""

import json
from ipaddress import ip_address
from itertools import groupby, pairwise

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("incidents", sa.Integer(), nullable=False),
        sa.Column("undoable", sa.Boolean(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_changes")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "hosts",
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("criticality", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("address", name=op.f("pk_hosts")),
    )
    op.create_table(
        "suppressions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("target", sa.Text(), nullable=True),
        sa.Column("port", sa.Integer(), nullable=True),
        sa.Column("family", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("expires", sa.DateTime(), nullable=False),
        sa.Column("lifted", sa.Boolean(), nullable=False),
        sa.Column("hits", sa.Integer(), nullable=False),
        sa.Column("last_hit", sa.DateTime(), nullable=True),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_suppressions")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "views",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("query", sa.Text(), nullable=False),
        sa.Column("shared", sa.Boolean(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_views")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("incident_id", sa.Integer(), nullable=False),
        sa.Column("change_id", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["change_id"], ["changes.id"], name=op.f("fk_events_change_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name=op.f("fk_events_incident_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_events")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("events", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_events_change_id"), ["change_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_events_incident_id"), ["incident_id"], unique=False)

    op.create_table(
        "incident_terms",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("incident_id", sa.Integer(), nullable=False),
        sa.Column("ports", sa.Text(), nullable=False),
        sa.Column("community_ids", sa.Text(), nullable=False),
        sa.Column("sources", sa.LargeBinary(), nullable=False),
        sa.Column("targets", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name=op.f("fk_incident_terms_incident_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_incident_terms")),
    )
    with op.batch_alter_table("incident_terms", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_incident_terms_incident_id"), ["incident_id"], unique=False)

    with op.batch_alter_table("incident_hosts", schema=None) as batch_op:
        batch_op.add_column(sa.Column("packed", sa.LargeBinary(), nullable=True))
        batch_op.drop_index(batch_op.f("ix_incident_hosts_address"))
        batch_op.create_index("ix_incident_hosts_address", ["address", "incident_id"])
        batch_op.create_index("ix_incident_hosts_packed", ["packed", "side", "incident_id"])

    with op.batch_alter_table("incidents", table_kwargs={"sqlite_autoincrement": True}) as batch_op:
        batch_op.add_column(sa.Column("owner", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("changed", sa.DateTime(), nullable=True))
        batch_op.add_column(sa.Column("suppression_id", sa.Integer(), nullable=True))
        batch_op.add_column(sa.Column("group", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("plain_severity", sa.Integer(), server_default="0", nullable=False))
        batch_op.add_column(sa.Column("port_count", sa.Integer(), server_default="0", nullable=False))
        batch_op.add_column(sa.Column("spark", sa.JSON(), server_default="[]", nullable=False))
        batch_op.drop_index(batch_op.f("ix_incidents_state"))
        batch_op.create_index(batch_op.f("ix_incidents_changed"), ["changed"], unique=False)
        batch_op.create_index(batch_op.f("ix_incidents_first_seen"), ["first_seen"], unique=False)
        batch_op.create_index(batch_op.f("ix_incidents_last_seen"), ["last_seen"], unique=False)
        batch_op.create_index(batch_op.f("ix_incidents_source_count"), ["source_count"], unique=False)
        batch_op.create_index(batch_op.f("ix_incidents_target_count"), ["target_count"], unique=False)
        batch_op.create_index("ix_incidents_queue", ["state", "severity", "flows"], unique=False)
        batch_op.create_index(batch_op.f("ix_incidents_suppression_id"), ["suppression_id"], unique=False)
        batch_op.create_foreign_key(
            batch_op.f("fk_incidents_suppression_id"), "suppressions", ["suppression_id"], ["id"], ondelete="SET NULL"
        )

    with op.batch_alter_table("users", schema=None) as batch_op:
        batch_op.add_column(sa.Column("time_zone", sa.Text(), server_default="UTC", nullable=False))
        batch_op.add_column(sa.Column("theme", sa.Text(), server_default="auto", nullable=False))

    _move_verdicts()
    _fill_incidents()


def _move_verdicts() -> None:
    """Each verdict becomes a change, whose event holds how its incident stood before."""
    op.execute(
        """INSERT INTO changes (id, created, "user", action, verdict, note, incidents, undoable)
        SELECT id, created, "user", 'recorded a verdict', verdict, note, 1, false FROM verdicts"""
    )
    op.execute(
        """INSERT INTO events (incident_id, change_id, revision, verdict, state)
        SELECT incident_id, id, row_number() OVER earlier - 1, lag(verdict) OVER earlier,
            CASE WHEN lag(verdict) OVER earlier <> 'undecided' THEN 'closed' ELSE 'open' END
        FROM verdicts WINDOW earlier AS (PARTITION BY incident_id ORDER BY id) ORDER BY id"""
    )
    op.execute("UPDATE incidents SET changed = (SELECT max(created) FROM verdicts WHERE incident_id = incidents.id)")
    op.drop_table("verdicts")


def _fill_incidents() -> None:
    connection = op.get_bind()
    op.execute("UPDATE incidents SET plain_severity = severity, port_count = json_array_length(ports)")
    for address in connection.scalars(sa.text("SELECT DISTINCT address FROM incident_hosts")).all():
        try:
            packed = (bytes(10) + b"\xff\xff" + ip_address(address).packed)[-16:]
        except ValueError:
            continue
        update = sa.text("UPDATE incident_hosts SET packed = :packed WHERE address = :address")
        connection.execute(update, {"packed": packed, "address": address})
    activity = connection.execute(sa.text("SELECT incident_id, second, flows FROM activity ORDER BY 1, 2")).all()
    for incident, rows in groupby(activity, lambda row: row[0]):
        flows = {second: count for _, second, count in rows}
        first, last = min(flows), max(flows)
        step = max(min((later - earlier for earlier, later in pairwise(flows)), default=1), (last - first) // 48)
        spark = [0] * ((last - first) // step + 1)
        for second, count in flows.items():
            spark[(second - first) // step] += count
        update = sa.text("UPDATE incidents SET spark = :spark WHERE id = :id")
        connection.execute(update, {"spark": json.dumps(spark), "id": incident})
