"""One attempt at a job or at a piece of one, in its own process."""

import errno
import logging
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeVar

import sqlalchemy as sa

from app.jobs.backoff import PriorityBackoff
from app.jobs.kinds import KINDS
from app.processes.logs import start_logging
from app.settings import Settings
from app.store import files
from app.store.database import changed, db, now, store_app
from app.store.folder import StoreUnavailable
from app.store.tables import Dataset, Job, StoredModel
from ml.errors import InputError
from ml.runtime.progress import Progress

Outcome = TypeVar("Outcome")
REPORT_SECONDS = 0.5
DB_RETRY_SECONDS = 120
DISK_FULL = "The disk that holds the data directory is full; free some space and run the job again."
RETRYABLE_ERRORS = {
    os.EX_IOERR: DISK_FULL,
    os.EX_UNAVAILABLE: "The database or the stored files kept failing; run flowglass doctor, then the job again.",
}
"""The exit statuses that lead to a retry, each with the error to show if the retries run out."""

log = logging.getLogger(__name__)


class Superseded(Exception):
    """The job was cancelled or given to another attempt, so this one must store nothing."""


def current(job_id: int, attempt: int) -> sa.ColumnElement[bool]:
    """A SQL condition that is true only while this attempt may store results."""
    return (Job.id == job_id) & (Job.attempt == attempt) & (Job.state == "running")


class Attempt(Progress):
    """What a kind's `run` or `run_piece` gets: the job, a scratch folder, and ways to report progress and results."""

    def __init__(self, job: Job, number: int, piece: str | None = None) -> None:
        super().__init__()
        self.job, self.number, self.piece = job, number, piece
        self.scratch = files.path_of(scratch_name(job.id, number, piece))
        self._own = current(job.id, number)
        self._reported = ("", 0.0)
        self._backoff = PriorityBackoff()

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

    def stand_aside(self) -> None:
        """Nobody waits for a dataset's charts, so that job pauses for scoring as it starts and at each step."""
        if self.job.kind == "profile":
            with_db_retry(self._backoff.give_way)

    def show(self, done: float) -> None:
        self.stand_aside()
        if self.name != self._reported[0] or time.monotonic() > self._reported[1] + REPORT_SECONDS:
            self._reported = (self.name, time.monotonic())
            self._report(stage=self.name, progress=float(done), curves=self.history)

    def stage(self, name: str, until: float) -> None:
        self.log(name)
        super().stage(name, until)

    def log(self, text: str) -> None:
        self._report(log=Job.log + f"{now():%H:%M:%S} {' '.join(text.splitlines())}\n")

    @contextmanager
    def finishing(self) -> Iterator[dict[str, Any]]:
        """One transaction that stores the results and marks the job done. Yields the job's `result`, to fill in."""
        with_db_retry(lambda: self._update(progress=1.0))
        result: dict[str, Any] = {}
        yield result
        self._update(state="done", stage="", finished=now(), curves=self.history, result=result)
        db.session.commit()

    def _report(self, **values: Any) -> None:
        def write() -> None:
            self._update(**values)
            db.session.commit()

        if not self.piece:
            with_db_retry(write)

    def _update(self, **values: Any) -> None:
        if not changed(sa.update(Job).where(self._own).values(**values)):
            raise Superseded


def with_db_retry(transaction: Callable[[], Outcome]) -> Outcome:
    """Repeat a transaction while the database restarts, so that hours of work are not lost to that."""
    deadline = time.monotonic() + DB_RETRY_SECONDS
    while True:
        try:
            return transaction()
        except sa.exc.OperationalError:
            db.session.rollback()
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def scratch_name(job_id: int, attempt: int, piece: str | None = None) -> str:
    return f"scratch/job-{job_id}-{attempt}" + (f".{zlib.crc32(piece.encode())}" if piece else "")


def fail(condition: sa.ColumnElement[bool], sentence: str, **result: Any) -> None:
    changed(sa.update(Job).where(condition).values(state="failed", error=sentence, finished=now(), result=result))
    db.session.commit()


def error_message(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The job ran out of memory; use a sample of the data or a larger machine."
    if status := _setback(error):
        log.warning("%s", error)
        return RETRYABLE_ERRORS[status]
    log.exception("Unexpected failure.")
    return (
        f"Flowglass hit a fault of its own ({type(error).__name__}); report it with the details in the worker's output."
    )


def _setback(error: BaseException | None) -> int | None:
    """The exit status for an infrastructure failure, such as a full disk, anywhere in an error's chain of causes."""
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return os.EX_IOERR
        if isinstance(error, sa.exc.OperationalError):
            return os.EX_IOERR if "disk is full" in str(error.orig) else os.EX_UNAVAILABLE
        if isinstance(error, StoreUnavailable):
            return os.EX_UNAVAILABLE
        error = error.__cause__ or error.__context__
    return None


def make_attempt(job_id: int, number: int, piece: str | None) -> None:
    start_logging(f"job {job_id}")
    with store_app(Settings()).app_context():
        job = with_db_retry(lambda: db.session.get_one(Job, job_id))
        if KINDS[job.kind] != "score":
            # Scoring, sensors and pages share the machine, and they are the ones that someone is waiting for.
            os.nice(10)
        attempt = Attempt(job, number, piece)
        files.pin_in(attempt.scratch / "pinned")
        try:
            attempt.stand_aside()
            kind = import_module(f"worker.jobs.{job.kind}")
            (kind.run_piece if piece else kind.run)(attempt)
        except Superseded:
            db.session.rollback()
        except Exception as error:
            db.session.rollback()
            sentence, cause = error_message(error), type(error).__name__
            if (status := _setback(error)) or piece:
                sys.exit(status or 1)
            with_db_retry(lambda: fail(current(job_id, number), sentence, cause=cause))
