"""The app for `celery -A worker.tasks`. Each of its tasks claims its work in SQL and supervises a process."""

import logging
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from celery import Task

from app.jobs.queue import RUN_JOB, RUN_PIECE, make_celery, publish_on_commit
from app.settings import Settings
from app.store import files
from app.store.database import changed, db, now, settings
from app.store.folder import StoreUnavailable
from app.store.tables.jobs import Job, Piece
from worker.attempt import RETRYABLE_ERRORS, current, fail, make_attempt, scratch_name
from worker.job_process import JobProcess
from worker.slots import stopping

BEAT_SECONDS = 0.5
CLEANUP = timedelta(seconds=20)
"""How long the process of a job that is done may go on removing the files that it replaced."""
LEAST_FREE_BYTES = 16 << 20
"""With less room than this, jobs wait instead of failing."""
SKIPPED = "skipped"
OF_RUNNING_JOB = sa.exists().where(Job.id == Piece.job_id, Job.attempt == Piece.attempt, Job.state == "running")

log = logging.getLogger(__name__)


class TaskFailed(Exception):
    """Tells Celery's monitors what the job's row already says."""


class StoreTask(Task):
    throws = (TaskFailed,)

    def __call__(self, **arguments: Any) -> str:
        with self.app.flask_app.app_context():
            try:
                return self.run(**arguments) if can_work() else SKIPPED
            except (OSError, sa.exc.OperationalError) as error:
                log.warning("A later sweep will see to job %d. %s", arguments["job"], error)
                raise TaskFailed("The database or the disk failed.") from None


app = make_celery(Settings())


@app.task(name=RUN_JOB, base=StoreTask)
def run_job(job: int) -> str:
    claim = sa.update(Job).filter_by(id=job, state="queued")
    claim = claim.values(state="running", attempt=Job.attempt + 1, stage="Starting", started=now(), heartbeat=now())
    attempt = db.session.scalar(claim.returning(Job.attempt))
    db.session.commit()
    if not attempt:
        return SKIPPED
    own, deadline, memory_kills = current(job, attempt), time.monotonic() + settings().job_seconds, _memory_kills()

    def beat() -> bool:
        if time.monotonic() > deadline:
            fail(own, "The job ran past its time limit; use a sample of the data or raise FLOWGLASS_JOB_SECONDS.")
        cleaning_up = (Job.id == job) & (Job.state == "done") & (Job.finished > now() - CLEANUP)
        return changed(sa.update(Job).where(own | cleaning_up, Job.attempt == attempt).values(heartbeat=now()))

    cause = _cause_of_death(_supervise(beat, job, attempt), _memory_kills() > memory_kills)
    ended = db.session.execute(sa.select(Job.state, Job.error).filter_by(id=job, attempt=attempt)).first()
    requeue(own, None if stopping.is_set() else cause)
    if not ended or ended.state not in ("done", "cancelled"):
        raise TaskFailed((ended and ended.error) or "The job was interrupted.")
    return ended.state


@app.task(name=RUN_PIECE, base=StoreTask)
def run_piece(job: int, attempt: int, piece: str) -> str:
    own = sa.update(Piece).filter_by(job_id=job, attempt=attempt, name=piece).where(OF_RUNNING_JOB)
    claimed = changed(own.filter_by(state="queued").values(state="running", heartbeat=now()))
    db.session.commit()
    if not claimed:
        return SKIPPED
    status = _supervise(lambda: changed(own.filter_by(state="running").values(heartbeat=now())), job, attempt, piece)
    changed(own.values(state="ended"))
    db.session.commit()
    if status:
        raise TaskFailed("The piece is left to its job's own process.")
    return "done"


def _supervise(beat: Callable[[], bool], job: int, attempt: int, piece: str | None = None) -> int:
    """Run a process until it ends or `beat` finds that it is no longer wanted, and return its exit status."""
    scratch, wanted = scratch_name(job, attempt, piece), True
    files.path_of(scratch).mkdir(parents=True, exist_ok=True)
    title = f"job {job} attempt {attempt}" + f" piece {piece}" * bool(piece)
    process = JobProcess(title, files.path_of(scratch), make_attempt, job, attempt, piece)
    try:
        while wanted and not process.ended(BEAT_SECONDS) and not stopping.is_set():
            try:
                wanted = beat()
                db.session.commit()
            except sa.exc.OperationalError:
                # The work goes on while the database is away.
                db.session.rollback()
    finally:
        status = process.stop(grace=2)
        files.remove(scratch)
    return status


def requeue(condition: sa.ColumnElement[bool], cause: str | None) -> None:
    """Queue running jobs again whose process is gone. Those with a `cause` to report fail if it keeps happening."""
    most = settings().most_interruptions
    # A row is locked while its job stores its results, and then the job is not dead.
    for job in db.session.scalars(sa.select(Job).where(condition).with_for_update(skip_locked=True)).all():
        own = condition & (Job.id == job.id)
        if cause:
            fail(own & (Job.interruptions >= most - 1), f"The job was interrupted {most} times. {cause}")
        note = "The job was interrupted, and starts again.\n"
        again = {"state": "queued", "interruptions": Job.interruptions + int(bool(cause)), "log": Job.log + note}
        if changed(sa.update(Job).where(own).values(**again, stage="", progress=0.0, curves={})):
            log.info("Job %d was interrupted, and waits again.", job.id)
            publish_on_commit(job)
    db.session.commit()


def can_work() -> bool:
    try:
        files.store().check()
    except StoreUnavailable:
        return False
    return not stopping.is_set() and shutil.disk_usage(settings().data_dir).free >= LEAST_FREE_BYTES


def _cause_of_death(status: int, memory_ran_out: bool) -> str:
    if status == -signal.SIGKILL and memory_ran_out:
        return "The system killed it for lack of memory; use a sample of the data or a larger machine."
    how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    return RETRYABLE_ERRORS.get(status, f"Its process {how}; look at the worker's log and the system's.")


def _memory_kills() -> int:
    """How many processes Linux has killed for lack of memory."""
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))["oom_kill"])
    return 0
