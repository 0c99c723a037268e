"""Keeps drift up to date."""

from datetime import timedelta

from app.jobs.backoff import PriorityBackoff
from app.learning.drift import measured, note_drift, watched_runs
from app.store.database import db, now, take_turns
from app.store.tables import Run
from app.store.tables.models import Drift

EVERY = timedelta(minutes=15)


def watch_drift() -> None:
    backoff = PriorityBackoff()
    for run in watched_runs():
        if _is_due(run) and _claim(run):
            backoff.give_way()
            columns = measured(run)
            if db.session.get(Run, run.id, populate_existing=True):
                note_drift(run, **columns)
            db.session.commit()


def _is_due(run: Run) -> bool:
    drift = db.session.get(Drift, run.id, populate_existing=True)
    if drift is None:
        return run.flows > 0
    return (drift.flows != run.flows or not drift.summary) and drift.checked < now() - EVERY


def _claim(run: Run) -> bool:
    """Mark a run as checked before the work, so that neither another worker nor a failure repeats it at once."""
    take_turns("drift")
    if due := _is_due(run):
        note_drift(run)
    db.session.commit()
    return due
