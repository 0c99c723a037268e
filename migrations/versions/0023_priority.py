"""Store each incident's priority, with its reasons"""

from collections import defaultdict
from ipaddress import ip_network

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"

DEFAULT_HOME = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
FACTS = """
SELECT i.id, i.run_id, r.sensor_id, i.technique, i."group", i.pathway, i.plain_severity, i.succeeded, i.top_source,
    i.top_target, i.last_seen,
    i.lead OR i.state IN ('suppressed', 'superseded') OR COALESCE(i.verdict, '') IN ('false positive', 'expected'),
    CASE WHEN i.id IN (SELECT incident_id FROM incident_hosts JOIN hosts USING (address) WHERE criticality = 'critical')
        THEN 'critical'
    WHEN i.target_count = 1 AND i.top_target IN (SELECT address FROM hosts WHERE criticality = 'minor') THEN 'minor' END
FROM incidents i JOIN runs r ON r.id = i.run_id
"""


def upgrade() -> None:
    op.add_column("incidents", sa.Column("succeeded", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("incidents", sa.Column("priority", sa.Integer(), server_default="0", nullable=False))
    op.add_column("incidents", sa.Column("priority_parts", sa.JSON(), server_default="{}", nullable=False))
    op.add_column("incidents", sa.Column("compromise", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("incidents", sa.Column("suspect", sa.Text(), nullable=True))
    op.create_index("ix_incidents_priority", "incidents", ["state", "priority", "flows"])
    op.create_index("ix_incidents_suspect", "incidents", ["suspect"])
    op.execute("UPDATE incidents SET succeeded = TRUE WHERE family = 'password guessing' AND title LIKE '%and got in'")
    if rows := op.get_bind().execute(sa.text(FACTS).columns(last_seen=sa.DateTime())).all():
        _prioritise(rows)


def _prioritise(rows: list[sa.Row]) -> None:
    # Every start loads every migration, and only this rare step needs these.
    from ml.correlation.priority import PriorityFacts, priorities
    from ml.flows.addresses import AddressCodec

    connection, networks = op.get_bind(), defaultdict(list)

    def stored(query: str) -> dict:
        return dict(connection.execute(sa.text(query).columns(value=sa.JSON())).all())

    chosen = stored("SELECT name, value FROM preferences WHERE name = 'behaviours'").get("behaviours", {})
    runs, sensors = (stored(f"SELECT id, visibility AS value FROM {table}") for table in ("runs", "sensors"))
    for row in rows:
        networks[None if row.sensor_id else row.run_id].append(row)
    update = sa.text(
        "UPDATE incidents SET priority = :points, priority_parts = :parts, compromise = :compromise, "
        "suspect = :suspect WHERE id = :id"
    ).bindparams(sa.bindparam("parts", type_=sa.JSON()))
    for run, own in networks.items():
        sources = [runs[run]] if run else sensors.values()
        inferred = [network for source in sources for network in source.get("inferred_home", ())]
        home = AddressCodec(list(map(ip_network, chosen.get("home_networks", [*DEFAULT_HOME, *inferred]))))
        found = priorities([PriorityFacts(*row[3:]) for row in own], home.is_home)
        connection.execute(update, [each._asdict() | {"id": row.id} for row, each in zip(own, found, strict=True)])
