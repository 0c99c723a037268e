"""An installation whose jobs run in the test's own process, which is quicker than a worker and the same code."""

from importlib import import_module

import sqlalchemy as sa

from app.models import actions
from app.store import files
from app.store.database import db
from app.store.datasets import adding_upload, new_dataset
from app.store.incidents import save_incidents
from app.store.models import loaded
from app.store.runs import add_segment
from app.store.tables import Incident, Job, Run, StoredModel
from app.triage.changes import Action, change_incidents
from ml.adaptation.sampling import InMemoryStream, unlabelled
from ml.flows.storage import write_table
from ml.models.train_options import TrainOptions
from ml.pipeline.files import Scoring
from tests.adaptation.site import LAB, flows
from worker.attempt import Attempt

USER = "ada"


def done(job):
    """Run a queued job, and return its result."""
    job.state, job.attempt = "running", 1
    db.session.commit()
    attempt = Attempt(job, 1)
    attempt.scratch.mkdir(parents=True)
    import_module(f"worker.jobs.{job.kind}").run(attempt)
    db.session.expire_all()
    return job.result


def made(job):
    return db.session.get_one(StoredModel, done(job)["model"])


def add_dataset(name, table):
    dataset = new_dataset(name)
    with adding_upload(dataset, 0, "flows.parquet") as path:
        write_table([table], path)
    db.session.flush()
    db.session.add(job := Job(kind="read", title="Read", user=USER, dataset_id=dataset.id, request={}))
    done(job)
    db.session.execute(sa.delete(Job).filter_by(state="queued"))
    db.session.commit()
    return dataset


def lab_model():
    options = TrainOptions(recipe="trees", features="core")
    return made(actions.start_training(add_dataset("the lab", flows(**LAB)), options, USER))


def record(sensor, *tables):
    """Store flows as a new run of a sensor, a segment for each table."""
    run = Run(kind="sensor", name=f"sensor {sensor.name}", sensor_id=sensor.id, model_id=sensor.model_id, flows=0)
    for table in tables:
        first = run.flows
        scoring = Scoring(InMemoryStream(unlabelled(table)), model=sensor.model and loaded(sensor.model).scorer())
        count = write_table(scoring, path := files.path_of(files.new_name("scratch", ".parquet")))
        add_segment(run, path, count)
        for incident in scoring.incidents:
            incident.rows, incident.key = incident.rows + first, f"{first}-{incident.key}"
        save_incidents(run, scoring.incidents)
    db.session.commit()
    return run


def incident_from(run, source):
    query = sa.select(Incident).filter_by(run_id=run.id, top_source=source).order_by(Incident.flows.desc())
    return db.session.scalars(query).first()


def judge(incident, verdict):
    db.session.refresh(incident)
    change_incidents({incident.id: incident.revision}, Action(verdict=verdict), USER)
    db.session.commit()
    db.session.expire_all()
