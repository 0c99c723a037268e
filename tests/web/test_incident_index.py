"""The migration that indexes incidents stored without search terms."""

import re

import pandas as pd
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from app.settings import RESOURCES
from app.store import search_index
from app.store.database import changing_schema, db
from app.store.tables import Incident, IncidentTerms
from tests.desk import Desk
from tests.operations.by_hand import work
from tests.serving import signed_in
from tests.synthetic import cicids_frame


def test_incidents_without_terms_become_searchable_and_others_stay_as_they_are(app, tmp_path):
    hosts = {"Source IP": ["10.0.0.1", "10.0.0.3"] * 300, "Destination IP": "10.0.0.2", "Source Port": 40_000}
    frame = cicids_frame(1800)
    frame = frame[frame["Label"] == "PortScan"].sample(600, replace=True, random_state=0).assign(**hosts, Protocol=6)
    frame["Destination Port"], frame["Timestamp"] = (
        range(1000, 1600),
        pd.date_range("2017-07-21", periods=600, freq="50ms"),
    )
    frame.to_csv(tmp_path / "scans.csv", index=False)
    desk = Desk(app, signed_in(app, "analyst"), tmp_path)
    desk.send(tmp_path / "scans.csv")
    work(app, "read")

    def indexed():
        rows = sorted(desk.rows(IncidentTerms), key=lambda row: row.incident_id)
        return [
            (row.incident_id, set(row.ports.split(",")), set(re.findall(".{12}", row.community_ids))) for row in rows
        ]

    before = indexed()
    with app.app_context():
        scanner = db.session.scalars(sa.select(Incident.id).where(search_index.has_port(1059))).one()
        db.session.execute(sa.delete(IncidentTerms).filter_by(incident_id=scanner))
        db.session.commit()
        scripts = ScriptDirectory(str(RESOURCES / "migrations")).walk_revisions()
        (script,) = (each for each in scripts if each.path.endswith("_index_incidents.py"))
        with changing_schema() as connection, Operations.context(MigrationContext.configure(connection)):
            script.module.upgrade()
    assert len(before) == 2 and indexed() == before
