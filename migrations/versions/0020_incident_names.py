"""Store incidents' domains and signs, leads, and what a run's source could not show"""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"

DEFAULT_HOME = {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"}


def upgrade() -> None:
    for table, name, empty in (
        ("incidents", "domains", "[]"),
        ("incidents", "indicators", "[]"),
        ("incidents", "parts", "{}"),
        ("runs", "visibility", "{}"),
    ):
        op.add_column(table, sa.Column(name, sa.JSON(), server_default=empty, nullable=False))
    op.add_column("incidents", sa.Column("next_step", sa.Text(), server_default="", nullable=False))
    op.add_column("incidents", sa.Column("lead", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("suppressions", sa.Column("domain", sa.Text(), nullable=True))
    op.create_table(
        "incident_domains",
        sa.Column("incident_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("defining", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name=op.f("fk_incident_domains_incident_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("incident_id", "name", name=op.f("pk_incident_domains")),
    )
    _forget_default_home_networks()


def _forget_default_home_networks() -> None:
    """Saving the behaviours used to store the default list, which would now read as a choice and end inference."""
    preferences = sa.table("preferences", sa.column("name"), sa.column("value", sa.JSON()))
    own = preferences.c.name == "behaviours"
    stored = op.get_bind().scalar(sa.select(preferences.c.value).where(own)) or {}
    if set(stored.pop("home_networks", ())) == DEFAULT_HOME:
        op.execute(preferences.update().where(own).values(value=stored))
