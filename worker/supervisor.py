"""Claims jobs, runs each in a fresh process, and watches over that process."""

import logging
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from flask import Flask

from app.jobs.kinds import LANES
from app.jobs.queue import in_lane
from app.store import files
from app.store.database import changed, db, now, settings
from app.store.folder import StoreAway
from app.store.tables.jobs import Job, Piece
from worker.attempt import SETBACKS, fail, make_attempt, scratch_name
from worker.job_process import JobProcess
from worker.pieces import beat_for, current, drop_claims

BEAT_SECONDS = 0.5
TIDYING_SECONDS = 20
LEAST_FREE_BYTES = 16 << 20
"""With less room than this, jobs wait instead of failing."""

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, app: Flask, stopping: threading.Event) -> None:
        self._app, self._stopping = app, stopping
        self._lock = threading.Lock()
        self._busy: dict[str, dict[int, threading.Thread]] = {lane: {} for lane in LANES}
        """For each lane, the thread that watches each job."""
        self._failed_to_help: set[int] = set()

    def fill(self) -> None:
        """Start the oldest waiting jobs for which there is room. Room left over helps other workers' jobs."""
        with self._lock:
            for lane, slots in LANES.items():
                busy = self._busy[lane]
                while len(busy) < slots and not self._stopping.is_set() and (found := self._next(lane)):
                    busy[found[0]] = threading.Thread(target=self._run, args=(lane, *found))
                    busy[found[0]].start()

    def join(self) -> None:
        with self._lock:
            threads = [thread for busy in self._busy.values() for thread in busy.values()]
        for thread in threads:
            thread.join()

    def _next(self, lane: str) -> tuple[int, int, str | None] | None:
        """A job, its attempt and, if it is another worker's, the name under which to help it."""
        others = sa.select(Job.id, Job.attempt).where(in_lane(lane), Job.id.not_in(self._busy[lane])).order_by(Job.id)
        while waiting := db.session.scalar(others.where(Job.state == "queued").limit(1)):
            if not _can_work():
                return None
            if attempt := _claim(waiting):
                return waiting, attempt, None
        inviting = others.where(Job.state == "running", Job.wants_help, Job.id.not_in(self._failed_to_help))
        found = db.session.execute(inviting.limit(1)).first()
        return (found.id, found.attempt, secrets.token_hex(6)) if found and _can_work() else None

    def _run(self, lane: str, job_id: int, attempt: int, helper: str | None) -> None:
        with self._app.app_context():
            try:
                memory_kills = _memory_kills()
                status = self._watch(job_id, attempt, helper)
                if helper:
                    self._failed_to_help |= {job_id} if status else set()
                    drop_claims(Piece.helper == helper)
                    db.session.commit()
                else:
                    cause = _cause_of_death(status, _memory_kills() > memory_kills)
                    requeue(current(job_id, attempt), None if self._stopping.is_set() else cause)
            except (OSError, sa.exc.OperationalError) as error:
                log.warning("A later sweep will see to job %d. %s", job_id, error)
            finally:
                with self._lock:
                    del self._busy[lane][job_id]
            _despite_outage(self.fill)

    def _watch(self, job_id: int, attempt: int, helper: str | None) -> int:
        """Run a process until it ends or is no longer wanted, and return its exit status."""
        own, name = current(job_id, attempt), scratch_name(job_id, attempt, helper)
        files.path_of(name).mkdir(parents=True, exist_ok=True)
        deadline = time.monotonic() + settings().job_seconds
        title = f"job {job_id} attempt {attempt}" + " helping" * bool(helper)
        process = JobProcess(title, files.path_of(name), make_attempt, job_id, attempt, helper)

        def beat() -> bool:
            if helper:
                beat_for(helper)
                alive = bool(db.session.scalar(sa.select(sa.exists().where(own))))
            else:
                if time.monotonic() > deadline:
                    advice = "use a sample of the data or raise FLOWGLASS_JOB_SECONDS"
                    fail(own, f"The job ran past its time limit; {advice}.")
                alive = changed(sa.update(Job).where(own).values(heartbeat=now()))
            done = not (alive or helper) and db.session.scalar(sa.select(Job.state).filter_by(id=job_id)) == "done"
            db.session.commit()
            if done:
                # It may still be removing the files that it has replaced.
                process.ended(TIDYING_SECONDS)
            return alive

        try:
            while not process.ended(BEAT_SECONDS) and not self._stopping.is_set():
                if _despite_outage(beat) is False:
                    break
        finally:
            status = process.stop(grace=2)
            files.remove(name)
        return status


def requeue(condition: sa.ColumnElement[bool], cause: str | None) -> None:
    """Queue running jobs again whose process is gone. Those with a `cause` to report fail if it keeps happening."""
    most = settings().most_interruptions
    # A row is locked while its job stores its results, and then the job is not dead.
    for job_id in db.session.scalars(sa.select(Job.id).where(condition).with_for_update(skip_locked=True)).all():
        own = condition & (Job.id == job_id)
        if cause:
            fail(own & (Job.interruptions >= most - 1), f"The job was interrupted {most} times. {cause}")
        note = "The job was interrupted, and starts again.\n"
        again = {"state": "queued", "interruptions": Job.interruptions + int(bool(cause)), "log": Job.log + note}
        if changed(sa.update(Job).where(own).values(**again, stage="", progress=0.0, curves={}, wants_help=False)):
            log.info("Job %d was interrupted, and waits again.", job_id)
    db.session.commit()


def _cause_of_death(status: int, memory_ran_out: bool) -> str:
    if status == -signal.SIGKILL and memory_ran_out:
        return "The system killed it for lack of memory; use a sample of the data or a larger machine."
    how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    return SETBACKS.get(status, f"Its process {how}; look at the worker's log and the system's.")


def _memory_kills() -> int:
    """How many processes Linux has killed for lack of memory."""
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))["oom_kill"])
    return 0


def _can_work() -> bool:
    try:
        files.store().check()
    except StoreAway:
        return False
    return shutil.disk_usage(settings().data_dir).free >= LEAST_FREE_BYTES


def _claim(job_id: int) -> int | None:
    claim = sa.update(Job).where(Job.id == job_id, Job.state == "queued")
    claim = claim.values(state="running", attempt=Job.attempt + 1, stage="Starting", started=now(), heartbeat=now())
    attempt = db.session.scalar(claim.returning(Job.attempt))
    db.session.commit()
    return attempt


def _despite_outage(step: Callable[[], bool | None]) -> bool | None:
    """A job goes on while the database is away. The sweep reports the outage."""
    try:
        return step()
    except sa.exc.OperationalError:
        db.session.rollback()
        return None
