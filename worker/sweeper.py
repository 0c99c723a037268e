"""Repairs what crashes and lost messages leave behind, and keeps wanted sensors running."""

import logging
import threading
from datetime import timedelta

import sqlalchemy as sa
from flask import Flask

from app.store import files, site
from app.store.database import db, now, settings
from app.store.datasets import delete_dataset
from app.store.tables import Dataset, Job
from worker.attempt import scratch_name
from worker.sensors import Sensors
from worker.supervisor import requeue, wake_waiting

SWEEP_SECONDS = 1.0
ABANDONED_UPLOAD = timedelta(days=2)

log = logging.getLogger(__name__)


def sweep_until(app: Flask, stopping: threading.Event) -> None:
    broker = sa.create_engine(app.extensions["flowglass"].broker_database_url)
    sensors = Sensors()
    while not stopping.is_set():
        with app.app_context():
            try:
                sweep()
                sensors.tend()
                _prune(broker)
            except Exception:
                log.exception("A sweep failed; the next one will try again.")
        stopping.wait(SWEEP_SECONDS)
    sensors.stop()


def sweep() -> None:
    site.prefer("worker heartbeat", now().timestamp())
    requeue((Job.state == "running") & (Job.heartbeat < now() - timedelta(seconds=settings().stale_seconds)))
    wake_waiting()

    # Listed before the query, so that the folder of a job claimed in between is not taken for a leftover.
    folders = {f"scratch/{path.name}" for path in files.path_of("scratch").glob("job-*")}
    running = db.session.execute(sa.select(Job.id, Job.attempt).where(Job.state == "running"))
    files.remove(*folders - {scratch_name(*job) for job in running})

    abandoned = sa.select(Dataset).where(Dataset.state == "uploading", Dataset.created < now() - ABANDONED_UPLOAD)
    for dataset in db.session.scalars(abandoned).all():
        delete_dataset(dataset)


def _prune(broker: sa.Engine) -> None:
    """Kombu marks a consumed message invisible and never deletes it."""
    if sa.inspect(broker).has_table("kombu_message"):
        with broker.begin() as connection:
            connection.execute(sa.text("DELETE FROM kombu_message WHERE NOT visible"))
