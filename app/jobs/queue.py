"""Asking for jobs. The row in SQL is the job; the broker's message only wakes a worker."""

import logging
import ssl
from typing import Any

import sqlalchemy as sa
from celery import Celery
from flask import current_app
from kombu.transport.sqlalchemy import Transport
from pydantic_core import to_jsonable_python

from app.jobs.kinds import KINDS
from app.store.database import changed, db, now, settings, take_turns
from app.store.tables import Dataset, Job, StoredModel

RUN_JOB = "flowglass.run_job"
LOCK = "jobs"
ACTIVE = Job.state.in_(("queued", "running"))

log = logging.getLogger(__name__)


def in_lane(lane: str) -> sa.ColumnElement[bool]:
    return Job.kind.in_([kind for kind in KINDS if KINDS[kind] == lane])


def celery_app() -> Celery:
    """The current Flask app's Celery app."""
    if "celery" not in current_app.extensions:
        redis = settings().broker_url.get_secret_value()
        celery = Celery("flowglass", broker=redis or f"sqla+{settings().embedded_broker_url}", set_as_current=False)
        celery.conf.update(
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            broker_connection_max_retries=None,
        )
        if redis:
            # A page must not wait for a broker that is away.
            patience = {"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 5}
            celery.conf.broker_transport_options = patience
            if redis.startswith("rediss:"):
                celery.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
        else:
            # The transport option of the same name is passed on to create_engine, which rejects it.
            Transport.polling_interval = 0.25
        current_app.extensions["celery"] = celery
    return current_app.extensions["celery"]


def add_job(
    kind: str,
    title: str,
    user: str,
    *,
    dataset: Dataset | None = None,
    model: StoredModel | None = None,
    request: dict[str, Any] | None = None,
    reuse: bool = True,
) -> Job:
    """Add a job to the current transaction or, with `reuse`, return the same one if it is waiting or running."""
    take_turns(LOCK)
    db.session.flush()
    subject = {"kind": kind, "dataset_id": dataset and dataset.id, "model_id": model and model.id}
    job = Job(**subject, title=title, user=user, request=request or {})
    for active in db.session.scalars(sa.select(Job).filter_by(**subject).where(ACTIVE)).all():
        if reuse and _work_of(active) == _work_of(job):
            return active
    db.session.add(job)
    return job


def _work_of(job: Job) -> dict[str, Any]:
    # A study's folder is only where it keeps its finished steps.
    return to_jsonable_python(job.request | {"folder": None} if job.kind == "study" else job.request)


def submit(kind: str, title: str, user: str, **details: Any) -> Job:
    """Commit the current transaction with a new job in it, and wake a worker."""
    job = add_job(kind, title, user, **details)
    db.session.commit()
    wake(job.id)
    return job


def wake(job_id: int) -> None:
    try:
        celery_app().send_task(RUN_JOB, args=[job_id])
    except Exception:
        log.warning("The broker took no message for job %d; a worker's next sweep will find the job.", job_id)


def cancel(condition: sa.ColumnElement[bool]) -> None:
    """Cancel the unfinished jobs that match. A running one can store nothing from now on, and its worker ends it."""
    changed(sa.update(Job).where(condition, ACTIVE).values(state="cancelled", finished=now()))
    db.session.commit()
