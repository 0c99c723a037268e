"""Writes a worker's heartbeat, repairs what crashes leave behind, and keeps wanted sensors running."""

import os
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta

import psutil
import sqlalchemy as sa
from flask import Flask

from app.jobs.kinds import KINDS, PIECES
from app.jobs.queue import publish
from app.processes.periodic import repeat
from app.store import files
from app.store.database import db, now, settings, upsert
from app.store.datasets import delete_dataset
from app.store.folder import FolderStore, discard, entries_under
from app.store.tables import Dataset
from app.store.tables.jobs import Job, Piece, Worker
from app.store.workers import all_workers, stale_before
from worker.attempt import scratch_name
from worker.sensors.supervisor import SensorSupervisor
from worker.slots import stopping, with_room
from worker.tasks import OF_RUNNING_JOB, can_work, requeue

SWEEP_SECONDS = 1.0
TIDY_SECONDS = 60
WORKER_LOST = "Its worker was killed or stopped answering; look at the worker's log and the system's."
ABANDONED_UPLOAD = timedelta(days=2)
FORGOTTEN = timedelta(days=1)
"""How long a silent worker is listed, and a loose file stays in scratch."""


class Sweeper:
    def __init__(self, queues: list[str]) -> None:
        self._queues, self._sensors = queues, SensorSupervisor()
        self._worker, self._started = {"machine": socket.gethostname(), "process": os.getpid()}, now()
        self._beaten = self._steady_since = time.monotonic()
        self._tidy_at = 0.0
        self._waiting: set[tuple[object, ...]] = set()

    def run(self, app: Flask) -> None:
        # A broker that does not answer must not delay the heartbeat.
        threading.Thread(target=repeat, args=(app, stopping, self._publish_lost, SWEEP_SECONDS)).start()
        repeat(app, stopping, self._sweep, SWEEP_SECONDS, at_once=True)
        self._sensors.stop()
        with app.app_context(), suppress(sa.exc.OperationalError):
            db.session.execute(sa.delete(Worker).filter_by(**self._worker))
            db.session.commit()

    def _sweep(self) -> None:
        # This comes first, because it frees disk space and needs none.
        _clear_job_folders()
        upsert(Worker, **self._worker, queues=self._queues, started=self._started, heartbeat=now())
        db.session.commit()
        if self._is_steady():
            requeue((Job.state == "running") & (Job.heartbeat < stale_before()), WORKER_LOST)
        self._sensors.supervise()
        if time.monotonic() > self._tidy_at:
            self._tidy_at = time.monotonic() + TIDY_SECONDS
            self._forget_workers()
            _tidy()

    def _publish_lost(self) -> None:
        """If a task still waits after a sweep although this worker is free for it, the broker has lost it."""
        jobs = sa.select(Job, sa.null()).where(Job.state == "queued").order_by(Job.id)
        pieces = sa.select(Job, Piece.name).join(Piece).where(Piece.state == "queued", Piece.attempt == Job.attempt)
        before, self._waiting = self._waiting, set()
        for job, piece in [*db.session.execute(jobs), *db.session.execute(pieces.where(Job.state == "running"))]:
            if KINDS[job.kind] in self._queues and with_room([KINDS[job.kind] + PIECES * bool(piece)]):
                if (task := (job.id, job.attempt, piece)) not in before:
                    self._waiting.add(task)
                elif can_work():
                    publish(job, *filter(None, [piece]))

    def _is_steady(self) -> bool:
        """Whether the database has been writable for a while. Just after an outage, live processes look dead."""
        moment, stale = time.monotonic(), settings().stale_seconds
        if moment - self._beaten > SWEEP_SECONDS + stale / 2:
            self._steady_since = moment
        self._beaten = moment
        return moment - self._steady_since > stale / 4

    def _forget_workers(self) -> None:
        """Delete the rows of workers that this one has replaced, or that have long been silent."""
        for worker in all_workers():
            here = worker.machine == self._worker["machine"]
            if worker.heartbeat < now() - FORGOTTEN or (here and not _is_running(worker)):
                db.session.execute(sa.delete(Worker).filter_by(machine=worker.machine, process=worker.process))
        db.session.commit()


def _is_running(worker: Worker) -> bool:
    try:
        process = psutil.Process(worker.process)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < worker.started.timestamp() + 2
    except psutil.NoSuchProcess:
        return False


def _clear_job_folders() -> None:
    # Listed before the query, so that the folder of a job claimed in between is not taken for a leftover.
    folders = [f"scratch/{path.name}" for path in files.path_of("scratch").glob("job-*")]
    used = {scratch_name(*job) for job in db.session.execute(sa.select(Job.id, Job.attempt).filter_by(state="running"))}
    files.remove(*(folder for folder in folders if folder.partition(".")[0] not in used))


def _tidy() -> None:
    db.session.execute(sa.delete(Piece).where(~OF_RUNNING_JOB), execution_options={"synchronize_session": False})
    db.session.commit()

    abandoned = sa.select(Dataset).where(Dataset.state == "uploading", Dataset.created < now() - ABANDONED_UPLOAD)
    for dataset in db.session.scalars(abandoned).all():
        delete_dataset(dataset)

    store = files.store()
    for root in {settings().data_dir, store.root if isinstance(store, FolderStore) else settings().data_dir}:
        for path in (root / files.SCRATCH).glob("*"):
            with suppress(FileNotFoundError):
                written = max([path.stat().st_mtime, *(each.written for each in entries_under(path.parent, path.name))])
                if written < (now() - FORGOTTEN).timestamp() and not path.name.startswith("job-"):
                    discard(path)
    files.remove_postponed()
