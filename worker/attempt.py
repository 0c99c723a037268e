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

from app.jobs.backoff import PriorityBackoff
from app.jobs.kinds import KINDS
from app.logs import start_logging
from app.settings import Settings
from app.store import files
from app.store.database import changed, db, now, store_app
from app.store.folder import StoreAway
from app.store.tables import Dataset, Job, StoredModel
from ml.errors import InputError
from ml.runtime.progress import Progress
from worker.db_retry import with_db_retry
from worker.pieces import Pieces, Superseded, current

REPORT_SECONDS = 0.5
DISK_FULL = "The disk that holds the data directory is full; free some space and run the job again."
SETBACKS = {
    os.EX_IOERR: DISK_FULL,
    os.EX_UNAVAILABLE: "The database or the stored files kept failing; run flowglass doctor, then the job again.",
}
"""The exit statuses of an attempt that is worth repeating, and what to say if it keeps ending so."""

log = logging.getLogger(__name__)


class Attempt(Progress):
    """What a job kind's `run` gets: the job, a scratch folder, and the way to report progress and results."""

    def __init__(self, job: Job, number: int, helper: str | None = None) -> None:
        super().__init__()
        self.job = job
        self.scratch = files.path_of(scratch_name(job.id, number, helper))
        self.pieces = Pieces(job, number, helper)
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

        with_db_retry(write)

    def _update(self, **values: Any) -> None:
        if not changed(sa.update(Job).where(self._own).values(**values)):
            raise Superseded


class Help(Attempt):
    """What a job kind's `assist` gets, on another worker. Only the job's own process reports progress."""

    def _report(self, **values: Any) -> None:
        pass


class Background(Attempt):
    """Nobody waits for this kind of job, so it stands aside as it starts and at each step."""

    def __init__(self, job: Job, number: int, helper: str | None = None) -> None:
        super().__init__(job, number, helper)
        self._backoff = PriorityBackoff()
        with_db_retry(self._backoff.give_way)

    def show(self, done: float) -> None:
        with_db_retry(self._backoff.give_way)
        super().show(done)


def scratch_name(job_id: int, attempt: int, helper: str | None = None) -> str:
    return f"scratch/job-{job_id}-{attempt}" + f".{helper}" * bool(helper)


def fail(condition: sa.ColumnElement[bool], sentence: str, **result: Any) -> None:
    changed(sa.update(Job).where(condition).values(state="failed", error=sentence, finished=now(), result=result))
    db.session.commit()


def sentence_for(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The job ran out of memory; use a sample of the data or a larger machine."
    if status := _setback(error):
        log.warning("%s", error)
        return SETBACKS[status]
    log.exception("Unexpected failure.")
    return (
        f"Flowglass hit a fault of its own ({type(error).__name__}); report it with the details in the worker's output."
    )


def _setback(error: BaseException | None) -> int | None:
    """The exit status for an error that lies in the machinery and not in the job, however it has been wrapped."""
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return os.EX_IOERR
        if isinstance(error, sa.exc.OperationalError):
            return os.EX_IOERR if "disk is full" in str(error.orig) else os.EX_UNAVAILABLE
        if isinstance(error, StoreAway):
            return os.EX_UNAVAILABLE
        error = error.__cause__ or error.__context__
    return None


def make_attempt(job_id: int, number: int, helper: str | None) -> None:
    start_logging(f"job {job_id}")
    with store_app(Settings()).app_context():
        job = with_db_retry(lambda: db.session.get_one(Job, job_id))
        if KINDS[job.kind] != "quick":
            # Scoring, sensors and pages share the machine, and they are the ones that someone is waiting for.
            os.nice(10)
        own = Background if KINDS[job.kind] == "profiling" else Attempt
        attempt = (Help if helper else own)(job, number, helper)
        files.pin_in(attempt.scratch / "pinned")
        try:
            kind = import_module(f"worker.jobs.{job.kind}")
            (kind.assist if helper else kind.run)(attempt)
        except Superseded:
            db.session.rollback()
        except Exception as error:
            db.session.rollback()
            sentence, cause = sentence_for(error), type(error).__name__
            if (status := _setback(error)) or helper:
                sys.exit(status or 1)
            with_db_retry(lambda: fail(current(job_id, number), sentence, cause=cause))
