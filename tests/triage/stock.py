"""Fills a database with incidents, through the real folding and storing but with no worker."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.incidents import save_incidents
from app.store.runs import add_segment
from app.store.tables import Incident, Run
from app.triage.rescoring import save_scoring
from ml.correlation.incidents import DetectedIncident as Found
from ml.detection.domain_names import with_registered
from ml.flows.labels import BOT, DOS, GUESSING, PROBE, WEB
from ml.flows.storage import write_table
from ml.pipeline.live import LiveScoring
from tests.behaviours.traffic import T0, Oracle, flows, score, together

GROUPS = {"Scan": PROBE, "Flood": DOS, "Guess": GUESSING, "Bot": BOT, "Injection": WEB}
DAY = 86_400


def community_id(number):
    return "1:" + base64.b64encode(hashlib.sha1(str(number).encode()).digest()).decode()


def attack(family, count, src, dst="10.0.0.9", port=80, at=0):
    """Flows a second apart, which differ enough in size that no behaviour claims them."""
    sizes = np.random.default_rng(count).integers(200, 90_000, (2, count))
    return flows(at + np.arange(count), src, dst, port, label=family, src_bytes=sizes[0], dst_bytes=sizes[1])


def _add(run, scored, incidents, save):
    if scored.num_rows:
        scratch = files.path_of(files.new_name("scratch", ".parquet"))
        write_table([scored], scratch)
        add_segment(run, scratch, scored.num_rows)
    save(run, incidents)
    db.session.commit()


def stock(app, *tables, name="stock", groups=GROUPS, dataset=None):
    """Score flows by their labels as one run, and return its id. Row n has `community_id(n)`."""
    table = together(*tables)
    table = table.append_column("community_id", pa.array(map(community_id, range(len(table))), size=len(table)))
    scored, incidents = score(table, model=Oracle(groups))
    with app.app_context():
        run = Run(kind="scoring", name=name, flows=0, dataset_id=dataset)
        _add(run, scored, incidents, save_scoring)
        return run.id


def assessed(source, severity="medium", domains=("c2.evil.example",), **fields):
    """An incident or a lead that its detector described, and that has no flows unless `rows` are given."""
    rows, seen = np.array(fields.pop("rows", []), np.int64), datetime.fromtimestamp(T0, UTC)
    usual = {"key": source, "family": "beaconing", "title": f"A channel from {source}", "fully_named": bool(domains)}
    return Found(
        **usual | fields,
        pathway="behaviour",
        evidence="It calls every minute.",
        severity="low" if severity == "lead" else severity,
        lead=severity == "lead",
        score=0.7,
        flows=len(rows),
        rows=rows,
        alerts=[(row, 0.7) for row in rows[:5].tolist()],
        sources=[source],
        targets=["198.51.100.7"],
        source_count=1,
        target_count=1,
        source_flows=[len(rows)],
        target_flows=[len(rows)],
        ports=[],
        first_seen=seen,
        last_seen=seen,
        activity=[],
        domains=with_registered(domains),
    )


def stock_found(app, *incidents, dataset=None, **run):
    """Store ready incidents as one run of twenty flows, and return its id."""
    scored, _ = score(attack("benign", 20, "10.0.0.1"))
    for name, text in (("service", "tls"), ("name", "c2.evil.example")):
        scored = scored.append_column(name, pa.array([text] * 20))
    with app.app_context():
        _add(
            made := Run(kind="scoring", name="found", flows=0, dataset_id=dataset, **run),
            scored,
            incidents,
            save_scoring,
        )
        return made.id


class Live:
    """A sensor's run, whose incidents grow as it is fed."""

    def __init__(self, app):
        self._app, self._scoring = app, LiveScoring(model=Oracle(GROUPS))
        with app.app_context():
            db.session.add(run := Run(kind="sensor", name="live"))
            db.session.commit()
            self.run = run.id

    def report(self, *incidents):
        with self._app.app_context():
            save_incidents(db.session.get(Run, self.run), incidents, growing=True)
            db.session.commit()

    def feed(self, table):
        found = self._scoring.feed(table, datetime.fromtimestamp(T0, UTC))
        with self._app.app_context():
            _add(db.session.get(Run, self.run), *found, partial(save_incidents, growing=True))


def stored(app, **wanted):
    """Incidents by their busiest source."""
    with app.app_context():
        query = sa.select(Incident).filter_by(**wanted).options(sa.orm.selectinload(Incident.history))
        return {incident.top_source: incident for incident in db.session.scalars(query)}


def states(app):
    return {source: incident.state for source, incident in stored(app).items()}


def listed(client, **query):
    """The busiest source of each row of the queue."""
    answer = client.get("/triage", query_string=query)
    assert answer.status_code == 200
    return re.findall(r'data-source="([^"]*)"', answer.text)


def act(client, do, *incidents, **form):
    chosen = [f"{incident.id}:{incident.revision}" for incident in incidents]
    return client.post("/triage", data={"do": do, "chosen": chosen, **form})
