"""Runs jobs in the test's own process, one step at a time."""

from importlib import import_module

import sqlalchemy as sa

from app.store.database import db, now
from app.store.tables import Job
from worker.attempt import Attempt


def begin(kind):
    """Claim the newest job of a kind."""
    job = db.session.scalar(sa.select(Job).filter_by(kind=kind).order_by(Job.id.desc()))
    job.state, job.attempt, job.started = "running", 1, now()
    db.session.commit()
    return job


def attempt_at(job, piece=None):
    attempt = Attempt(job, 1, piece)
    attempt.scratch.mkdir(parents=True)
    return attempt


def finish(job):
    import_module(f"worker.jobs.{job.kind}").run(attempt_at(job))
    db.session.refresh(job)
    return job


def work(app, kind):
    with app.app_context():
        return finish(begin(kind))
