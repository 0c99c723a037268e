"""Measures a run's drift now, without waiting for the next periodic check."""

from app.adaptation.drift import measured, note_drift
from app.store.database import db
from app.store.tables import Run
from ml.errors import InputError
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    scored = db.session.get(Run, attempt.job.request["run"])
    if scored is None:
        raise InputError("These flows have been deleted, so their drift cannot be measured.")
    attempt.stage("Measuring drift", 1.0)
    columns = measured(scored)
    with attempt.finishing() as result:
        note_drift(scored, **columns)
        result.update(next=f"/learning/drift/{scored.id}", next_label="Open the drift")
