"""What a person can do with jobs."""

from typing import Any

import sqlalchemy as sa

from app.jobs import queue
from app.store import files
from app.store.database import db, take_lock
from app.store.site import audit
from app.store.tables import Dataset, Job, Run, Sensor, StoredModel
from app.store.tables.models import Labelling
from ml.errors import InputError, NeedsMapping, NotFlows

_REFUSALS = {error.__name__ for error in (InputError, NotFlows, NeedsMapping)}
_NEED_DATASET = ("read", "profile", "score", "evaluate", "select", "train", "study")
_NEED_MODEL = ("score", "evaluate", "candidate", "adapt")
_TABLES = {"dataset": Dataset, "model": StoredModel, "run": Run, "sensor": Sensor, "labelling": Labelling}


def newest_first() -> sa.Select[Job]:
    return sa.select(Job).order_by(Job.id.desc())


def cancel_job(job: Job, user: str) -> None:
    """Cancel a job. One that has already ended stays as it is."""
    if job.is_active:
        audit(user, "cancelled a job", job.title)
    queue.cancel(Job.id == job.id)
    db.session.refresh(job)


def run_again(job: Job, user: str) -> Job:
    """Ask for the same work as a job that has ended. Files are read with the options that were last asked for."""
    take_lock(queue.LOCK)
    if reason := rerun_refusal(job):
        raise InputError(reason)
    dataset = db.session.get(Dataset, job.dataset_id) if job.dataset_id else None
    model = db.session.get(StoredModel, job.model_id) if job.model_id else None
    if dataset and job.kind == "read":
        last = last_read(dataset) or job
        wanted = last.is_active or (last is job and job.state != "done")
        return start_reading(dataset, last.request if wanted else dataset.read_options, user)
    return queue.submit(job.kind, job.title, user, dataset=dataset, model=model, request=job.request)


def rerun_refusal(job: Job) -> str | None:
    """Why running a job again cannot work, or None if it can."""
    if job.is_active:
        return "This job has not ended yet."
    if job.kind == "baseline":
        return "The sensor does this again by itself; Sensors says when."
    for name, number in _inputs(job):
        if not (number and db.session.get(_TABLES[name], number)):
            return f"The job's {name} has been deleted, so it cannot run again."
    if job.result.get("cause") in _REFUSALS:
        return "The job would fail in the same way; follow its advice and start a new one."
    if job.kind == "import_model" and not files.listed(job.request["folder"]):
        return "The uploaded file is no longer kept; upload it again."
    if job.kind == "demo" and db.session.scalar(sa.select(sa.exists().where(Dataset.synthetic))):
        return "The demo is here already."
    return None


def last_read(dataset: Dataset) -> Job | None:
    return db.session.scalar(newest_first().filter_by(dataset_id=dataset.id, kind="read"))


def start_reading(dataset: Dataset, options: dict[str, Any], user: str) -> Job:
    """Read a dataset's files again. That replaces its flows, so no other job may be using them."""
    take_lock(queue.LOCK)
    job = queue.add_job("read", f"Read {dataset.name}", user, dataset=dataset, request=options)
    db.session.flush()
    others = (Job.dataset_id == dataset.id) & (Job.id != job.id)
    if db.session.scalar(sa.select(Job.id).where(others, queue.ACTIVE, Job.kind != "profile")):
        db.session.rollback()
        raise InputError("A job is using this dataset; wait for it or cancel it, then read the files again.")
    queue.cancel(others)
    return job


def _inputs(job: Job) -> list[tuple[str, int | None]]:
    """The records that a job works on, each as a key of `_TABLES` and an id. Deleting one empties a job's link."""
    request = job.request
    inputs: list[tuple[str, int | None]] = [(key, request[key]) for key in ("run", "labelling") if key in request]
    inputs += [("dataset", number) for numbers in request.get("sources", {}).values() for number in numbers]
    if "traffic" in request:
        name, number = request["traffic"]["source"].split("-")
        inputs.append((name, int(number)))
    if job.kind in _NEED_DATASET:
        inputs.append(("dataset", job.dataset_id))
    if job.kind in _NEED_MODEL and not request.get("behaviours_only") and request.get("step") != "baseline":
        inputs.append(("model", job.model_id))
    return inputs


def request_demo(user: str) -> Job | None:
    """Start the demo, unless it is already here or on its way."""
    present = sa.exists().where(Dataset.synthetic) | sa.exists().where(Job.kind == "demo", queue.ACTIVE)
    return None if db.session.scalar(sa.select(present)) else queue.submit("demo", "Make the synthetic demo", user)
