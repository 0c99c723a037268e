"""One attempt at one job, in its own process."""

import errno
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import sqlalchemy as sa

from app.garbage import collect_less
from app.jobs.kinds import KINDS
from app.lifeline import end_with_parent
from app.settings import Settings
from app.store import files
from app.store.database import changed, db, now, store_app
from app.store.tables import Dataset, Job, StoredModel
from ml.errors import InputError
from ml.progress import Progress

REPORT_SECONDS = 0.5

log = logging.getLogger(__name__)


class Superseded(Exception):
    """The job was cancelled or given to another attempt, so this one must store nothing."""


class Attempt(Progress):
    """What a job kind's `run` gets: the job, a scratch folder, and the way to report progress and results."""

    def __init__(self, job: Job, number: int) -> None:
        super().__init__()
        self.job = job
        self.scratch = files.path_of(scratch_name(job.id, number))
        self._own = current(job.id, number)
        self._reported = ("", 0.0)

    @property
    def dataset(self) -> Dataset:
        if dataset := self.job.dataset_id and db.session.get(Dataset, self.job.dataset_id):
            return dataset
        raise InputError("The job's dataset has been deleted; upload it again.")

    @property
    def model(self) -> StoredModel:
        if model := self.job.model_id and db.session.get(StoredModel, self.job.model_id):
            return model
        raise InputError("The job's model has been deleted; choose another.")

    def show(self, done: float) -> None:
        if self.name != self._reported[0] or time.monotonic() > self._reported[1] + REPORT_SECONDS:
            self._reported = (self.name, time.monotonic())
            self._update(stage=self.name, progress=float(done), curves=self.history)
            db.session.commit()

    def stage(self, name: str, until: float) -> None:
        self.log(name)
        super().stage(name, until)

    def log(self, text: str) -> None:
        self._update(log=Job.log + f"{now():%H:%M:%S} {text}\n")
        db.session.commit()

    @contextmanager
    def finishing(self) -> Iterator[dict[str, Any]]:
        """One transaction that stores the results and marks the job done. Yields the job's `result`, to fill in."""
        self._update(progress=1.0)
        result: dict[str, Any] = {}
        yield result
        self._update(state="done", stage="", finished=now(), curves=self.history, result=result)
        db.session.commit()

    def _update(self, **values: Any) -> None:
        if not changed(sa.update(Job).where(self._own).values(**values)):
            raise Superseded


def current(job_id: int, attempt: int) -> sa.ColumnElement[bool]:
    """Holds only while this attempt is the one that may write."""
    return (Job.id == job_id) & (Job.attempt == attempt) & (Job.state == "running")


def scratch_name(job_id: int, attempt: int) -> str:
    return f"scratch/job-{job_id}-{attempt}"


def fail(condition: sa.ColumnElement[bool], sentence: str, **result: Any) -> None:
    changed(sa.update(Job).where(condition).values(state="failed", error=sentence, finished=now(), result=result))
    db.session.commit()


def sentence_for(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The job ran out of memory; use a sample of the data or a larger machine."
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "The disk that holds the data directory is full; free some space and run the job again."
    log.exception("Unexpected failure.")
    return (
        f"Flowglass hit a fault of its own ({type(error).__name__}); report it with the details in the worker's output."
    )


def main(job_id: int, number: int) -> None:
    end_with_parent()
    collect_less()
    with store_app(Settings()).app_context():
        job = db.session.get_one(Job, job_id)
        if KINDS[job.kind] == "training":
            # Scoring, sensors and pages share the machine, and they are the ones that someone is waiting for.
            os.nice(10)
        try:
            import_module(f"worker.jobs.{job.kind}").run(Attempt(job, number))
        except Superseded:
            db.session.rollback()
        except Exception as error:
            db.session.rollback()
            fail(current(job_id, number), sentence_for(error), cause=type(error).__name__)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
