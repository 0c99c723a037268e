"""Store the ATT&CK technique that an incident's detector declares"""

import sqlalchemy as sa
from alembic import op

from ml.detection.techniques import class_technique
from ml.flows.labels import BOT, DOS, GUESSING, PROBE, group_of

revision = "0017"
down_revision = "0016"

BEHAVIOURS = {
    "port scan": (PROBE, "T1595"),
    "host sweep": (PROBE, "T1595"),
    "SYN flood": (DOS, "T1499.001"),
    "beaconing": (BOT, "T1071"),
    "password guessing": (GUESSING, "T1110.001"),
    "HTTP flood": (DOS, "T1499.002"),
    "slow connections": (DOS, "T1499.002"),
}


def upgrade() -> None:
    op.add_column("incidents", sa.Column("technique", sa.Text(), nullable=True))
    incidents = sa.table("incidents", sa.column("family"), sa.column("group"), sa.column("technique"))
    for family, stored in op.get_bind().execute(sa.select(incidents.c.family, incidents.c.group).distinct()).all():
        group, technique = BEHAVIOURS.get(family) or (stored, class_technique(family, stored or group_of(family)))
        own = (incidents.c.family == family) & (incidents.c.group == stored)
        op.execute(incidents.update().where(own).values(group=stored or group, technique=technique))
