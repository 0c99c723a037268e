"""Asking for jobs. The row in SQL is the record, and a Celery task that names it takes it to a worker."""

import logging
import ssl
from typing import Any

import sqlalchemy as sa
from celery import Celery
from flask import current_app
from kombu import Exchange, Queue
from pydantic_core import to_jsonable_python

from app.jobs.kinds import KINDS, PIECES, QUEUES
from app.settings import Settings
from app.store.database import changed, db, now, settings, take_lock
from app.store.tables import Dataset, Job, StoredModel

RUN_JOB, RUN_PIECE = "flowglass.job", "flowglass.piece"
LOCK = "jobs"
ACTIVE = Job.state.in_(("queued", "running"))

log = logging.getLogger(__name__)


def in_queue(queue: str) -> sa.ColumnElement[bool]:
    return Job.kind.in_([kind for kind in KINDS if KINDS[kind] == queue])


def queue_is_busy(queue: str) -> bool:
    return bool(db.session.scalar(sa.select(sa.exists().where(Job.state == "running", in_queue(queue)))))


def make_celery(config: Settings) -> Celery:
    redis = config.broker_url.get_secret_value()
    celery = Celery("flowglass", broker=redis or f"sqla+{config.embedded_broker_url}", set_as_current=False)
    celery.conf.update(
        task_queues=[Queue(name, Exchange(name), name) for queue in QUEUES for name in (queue, queue + PIECES)],
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        # A task only supervises the process that does its work, and `worker.slots` limits how many are fetched.
        worker_pool="threads",
        worker_prefetch_multiplier=0,
        worker_redirect_stdouts=False,
        # Monitors need broadcasts, which the embedded broker lacks.
        worker_enable_remote_control=bool(redis),
        worker_send_task_events=bool(redis),
    )
    if redis:
        # A page must not wait for a broker that is away.
        celery.conf.broker_transport_options = {"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 5}
    if redis.startswith("rediss:"):
        celery.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    return celery


def celery_app() -> Celery:
    """The current Flask app's Celery app."""
    if "celery" not in current_app.extensions:
        current_app.extensions["celery"] = make_celery(settings())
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
    take_lock(LOCK)
    db.session.flush()
    subject = {"kind": kind, "dataset_id": dataset and dataset.id, "model_id": model and model.id}
    job = Job(**subject, title=title, user=user, request=request or {})
    for active in db.session.scalars(sa.select(Job).filter_by(**subject).where(ACTIVE)).all():
        if reuse and _work_of(active) == _work_of(job):
            return active
    db.session.add(job)
    publish_on_commit(job)
    return job


def _work_of(job: Job) -> dict[str, Any]:
    # A study's folder is only where it keeps its finished steps.
    return to_jsonable_python(job.request | {"folder": None} if job.kind == "study" else job.request)


def submit(kind: str, title: str, user: str, **details: Any) -> Job:
    """Commit the current transaction with a job in it."""
    job = add_job(kind, title, user, **details)
    db.session.commit()
    return job


def publish(job: Job, *pieces: str) -> None:
    """Send the task of a job or, given their names, the tasks of some of its pieces."""
    task, queue = (RUN_PIECE, KINDS[job.kind] + PIECES) if pieces else (RUN_JOB, KINDS[job.kind])
    # A kept connection would be dead after the broker's restart, and lose the next message.
    with celery_app().connection_for_write() as connection:
        route = {"queue": queue, "shadow": f"{task}.{job.kind}", "connection": connection}
        for more in [{"attempt": job.attempt, "piece": name} for name in pieces] or [{}]:
            celery_app().send_task(task, kwargs={"job": job.id, **more}, **route)


def publish_on_commit(job: Job, *pieces: str) -> None:
    """A task that came before the commit would find nothing to claim."""

    @sa.event.listens_for(db.session(), "after_commit", once=True)
    def send(_session: object) -> None:
        try:
            if sa.inspect(job).persistent:
                publish(job, *pieces)
        except Exception:
            log.warning("The broker took no task for job %d; a worker will publish it again.", job.id)


def cancel(condition: sa.ColumnElement[bool]) -> None:
    """Cancel the unfinished jobs that match. A running one can store nothing from now on, and its worker ends it."""
    changed(sa.update(Job).where(condition, ACTIVE).values(state="cancelled", finished=now()))
    db.session.commit()
