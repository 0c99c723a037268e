"""Explains the top of the queue, or one flow's window by GradientSHAP, which the web process cannot do."""

import sqlalchemy as sa

from app.explanations.flows import StoredFlow
from app.explanations.incidents import shap_summary
from app.explanations.precompute import TOP, claim_next
from app.explanations.reasons import strongest_row
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Job, Run
from ml.errors import InputError
from worker.attempt import Attempt, error_message


def run(attempt: Attempt) -> None:
    attempt.stage("Explaining", 1.0)
    found = _window(**attempt.job.request) if attempt.job.request else _queue(attempt)
    with attempt.finishing() as result:
        result.update(found)


def _window(run: int, row: int) -> dict[str, str]:
    _flow(run, row).explanation("gradient")
    return {"next": f"/runs/{run}/flows/{row}#window", "next_label": "Open the flow"}


def _queue(attempt: Attempt) -> dict[str, str]:
    asked = sa.select(Job.id).filter_by(kind="explain", state="queued")
    for done in range(TOP):
        # A job that someone is waiting for goes first, and a worker soon asks for the rest again.
        if db.session.scalar(asked) or not (incident := claim_next()):
            break
        number = incident.id
        try:
            if (row := strongest_row(incident)) is not None:
                flow = _flow(incident.run_id, row)
                flow.keep("reason", flow.reason.model_dump())
                flow.explanation("shap")
                flow.explanation("lime")
                shap_summary(incident)
        except Exception as error:
            db.session.rollback()
            attempt.log(f"Incident {number} was not explained. {error_message(error)}")
        attempt.advance((done + 1) / TOP)
    return {"next": "/triage", "next_label": "Open the queue"}


def _flow(run_id: int, row: int) -> StoredFlow:
    scored = db.session.get(Run, run_id)
    if not (scored and (flow := flows_at(scored, [row]))):
        raise InputError("The flow has been deleted, so there is nothing to explain.")
    return StoredFlow(scored, flow)
