from datetime import timedelta
from runpy import run_path

import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from app.destinations.setup import DestinationOptions, add_destination
from app.operations.retention import apply_retention
from app.operations.settings import Retention
from app.settings import RESOURCES
from app.store import files, outbox
from app.store.database import db, now
from app.store.incidents import _pack
from app.store.runs import add_segment, flows_at, still_stored, stored_by
from app.store.site import set_preference
from app.store.tables import Incident, Run, Segment, Sensor
from ml.flows.storage import write_table

LONG_AGO = now() - timedelta(days=400)


def stored_run(kind="sensor", segments=5, sensor=None, **columns):
    """A run of segments with ten flows each."""
    run = Run(kind=kind, name=kind, flows=0, sensor_id=sensor and sensor.id)
    for _ in range(segments):
        path = files.path_of(files.new_name("scratch", ".parquet"))
        add_segment(run, path, write_table([pa.table({"score": np.zeros(10)})], path))
    if columns:
        db.session.execute(sa.update(Segment).filter_by(run_id=run.id).values(columns))
    db.session.commit()
    return run


def incident(run, row, **columns):
    words = dict.fromkeys(("key", "family", "pathway", "title", "evidence"), str(row))
    numbers = dict.fromkeys(("severity", "score", "flows", "source_count", "target_count"), 1)
    db.session.add(
        Incident(run=run, ports=[], alerts=[], members=_pack(np.array([row])), **words, **numbers, **columns)
    )
    db.session.commit()


def left(run):
    """The segments whose flows can still be read."""
    return [row // 10 for row in flows_at(run, range(0, run.flows, 10))["row"].to_pylist()]


def test_old_flows_go_unless_someone_judged_or_is_working_on_them(site):
    run = stored_run(segments=6, created=LONG_AGO)
    incident(run, 3, state="closed", verdict="false positive")
    incident(run, 15, state="open", owner="ada", changed=LONG_AGO)
    incident(run, 25, state="escalated")
    incident(run, 35, state="open")
    incident(run, 45, state="closed", changed=LONG_AGO)
    apply_retention()
    assert left(run) == [0, 1, 2]
    assert len(files.listed("flows")) == 3


def test_sensors_share_one_size_and_lose_the_oldest_flows_first(site):
    db.session.add(sensor := Sensor(name="tap"))
    db.session.flush()
    first, second, other = stored_run(sensor=sensor, segments=3), stored_run(sensor=sensor), stored_run(segments=2)
    incident(first, 45, verdict="true positive")
    apply_retention(Retention(keep_flow_bytes=3 * max(files.listed("flows").values())))
    assert (left(first), left(second), left(other)) == ([], [1, 4], [0, 1])
    assert [run.stored_flows for run in (first, second, other)] == [0, 20, 20]
    assert stored_by(sensor.id)[0] == 20
    assert still_stored(first, np.array([75, 3, 45, 55])).tolist() == [75, 45]


def test_a_message_that_waits_for_a_dead_destination_keeps_no_flows(site):
    add_destination(DestinationOptions(name="dead", kind="file", address="dead", paused=True), "ada")
    incident(run := stored_run(), 3)
    outbox.announce(sa.true(), "create")
    apply_retention(Retention(keep_flow_bytes=1))
    assert (left(run), run.stored_flows, outbox.backlogs()) == ([], 0, {1: 1})


def test_an_upgrade_counts_the_flows_that_were_cleared_before_it(site):
    runs = [stored_run() for _ in range(3)]
    db.session.execute(sa.delete(Segment).where(Segment.run_id == runs[1].id, Segment.first_row < 20))
    db.session.execute(sa.delete(Segment).where(Segment.run_id == runs[2].id))
    db.session.execute(sa.text("ALTER TABLE runs DROP COLUMN cleared_flows"))
    with Operations.context(MigrationContext.configure(db.session.connection())):
        run_path(str(RESOURCES / "migrations/versions/0011_cleared_flows.py"))["upgrade"]()
    db.session.expire_all()
    assert [run.stored_flows for run in runs] == [50, 30, 0]


@pytest.mark.parametrize("columns", [{"kind": "scoring", "created": LONG_AGO}, {"created": None, "size": None}])
def test_uploads_scores_and_what_the_first_release_stored_always_stay(site, columns):
    run = stored_run(**columns)
    incident(run, 0, created=LONG_AGO)
    apply_retention(Retention(keep_flow_bytes=1))
    assert left(run) == [0, 1, 2, 3, 4] and db.session.scalars(sa.select(Incident.key)).all() == ["0"]


def test_a_year_old_incident_goes_only_without_a_verdict(site):
    set_preference("retention began", (LONG_AGO - timedelta(days=1)).isoformat())
    run = stored_run()
    incident(run, 0, created=LONG_AGO, state="closed", verdict="expected")
    incident(run, 1, created=LONG_AGO, state="held")
    incident(run, 2, created=LONG_AGO, last_seen=now())
    incident(run, 3)
    apply_retention()
    assert db.session.scalars(sa.select(Incident.key).order_by(Incident.key)).all() == ["0", "2", "3"]
