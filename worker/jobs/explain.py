"""Explains a windowed model's score of one flow by GradientSHAP, which the web process cannot do."""

from app.explanations.flows import StoredFlow
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Run
from ml.errors import InputError
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    scored, row = db.session.get(Run, attempt.job.request["run"]), attempt.job.request["row"]
    if not (scored and (flow := flows_at(scored, [row]))):
        raise InputError("The flow has been deleted, so there is nothing to explain.")
    attempt.stage("Following the gradients", 1.0)
    StoredFlow(scored, flow).explanation("gradient")
    with attempt.finishing() as result:
        result.update(next=f"/runs/{scored.id}/flows/{row}#window", next_label="Open the flow")
