"""GradientSHAP of a stored flow's window. It needs TensorFlow, so a job works it out."""

import sqlalchemy as sa

from app.explanations.flows import StoredFlow
from app.jobs.queue import submit
from app.store.database import db
from app.store.tables import Job
from ml.errors import InputError

RECENT_JOBS = 100


def gradient_job(flow: StoredFlow) -> Job | None:
    """The latest job that was asked to explain this flow."""
    query = sa.select(Job).filter_by(kind="explain").order_by(Job.id.desc()).limit(RECENT_JOBS)
    return next((job for job in db.session.scalars(query).all() if job.request == _request(flow)), None)


def ask_for_gradients(flow: StoredFlow, user: str) -> Job:
    if not flow.model.windowed:
        raise InputError("GradientSHAP is for a model that reads windows, and this one reads flows alone.")
    if (job := gradient_job(flow)) and job.is_active:
        return job
    title = f"Explain the window of row {flow.row} of {flow.run.name}"
    return submit("explain", title, user, model=flow.run.model, request=_request(flow))


def _request(flow: StoredFlow) -> dict[str, int]:
    return {"run": flow.run.id, "row": flow.row}
