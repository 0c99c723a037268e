"""What a person can do with jobs."""

import sqlalchemy as sa

from app.jobs import queue
from app.store.database import db
from app.store.site import audit
from app.store.tables import Dataset, Job, StoredModel
from ml.errors import InputError


def newest_first() -> sa.Select[Job]:
    return sa.select(Job).order_by(Job.id.desc())


def cancel_job(job: Job, user: str) -> None:
    """Cancel a job. One that has already ended stays as it is."""
    if job.is_active:
        audit(user, "cancelled a job", job.title)
    queue.cancel(Job.id == job.id)
    db.session.refresh(job)


def run_again(job: Job, user: str) -> Job:
    """Ask for the same work as a job that has ended."""
    if job.is_active:
        raise InputError("This job has not ended yet.")
    dataset = db.session.get(Dataset, job.dataset_id) if job.dataset_id else None
    model = db.session.get(StoredModel, job.model_id) if job.model_id else None
    return queue.submit(job.kind, job.title, user, dataset=dataset, model=model, request=job.request)
