"""Claims a job, runs it in a fresh process, and watches over that process."""

import subprocess
import threading
import time

import sqlalchemy as sa

from app import lifeline
from app.jobs.kinds import KINDS, LANES
from app.jobs.queue import wake
from app.store import files
from app.store.database import changed, db, now, settings
from app.store.tables import Job
from worker.attempt import current, fail, scratch_name

BEAT_SECONDS = 0.5
MOST_INTERRUPTIONS = 3


class Supervisor:
    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._slots = {lane: threading.Semaphore(slots) for lane, slots in LANES.items()}

    def run(self, job_id: int) -> None:
        """Run a job if it is still waiting and its lane has room. Otherwise the message is dropped: SQL has the job."""
        kind = db.session.scalar(sa.select(Job.kind).where(Job.id == job_id, Job.state == "queued"))
        if kind is None or self._stopping.is_set() or not self._slots[KINDS[kind]].acquire(blocking=False):
            return
        try:
            attempt = _claim(job_id)
            if attempt is not None:
                self._watch(job_id, attempt)
        finally:
            self._slots[KINDS[kind]].release()
        wake_waiting()

    def _watch(self, job_id: int, attempt: int) -> None:
        own, scratch = current(job_id, attempt), files.path_of(scratch_name(job_id, attempt))
        scratch.mkdir(parents=True, exist_ok=True)
        deadline = time.monotonic() + settings().job_seconds
        process = lifeline.spawn("worker.attempt", job_id, attempt, settings=settings(), env={"TMPDIR": str(scratch)})
        try:
            while not _ended(process) and not self._stopping.is_set():
                if time.monotonic() > deadline:
                    fail(
                        own, "The job ran past its time limit; use a sample of the data or raise FLOWGLASS_JOB_SECONDS."
                    )
                alive = changed(sa.update(Job).where(own).values(heartbeat=now()))
                db.session.commit()
                if not alive:
                    break
        finally:
            lifeline.stop(process, grace=2)
            files.remove(scratch_name(job_id, attempt))
        requeue(own, blame=not self._stopping.is_set())


def requeue(condition: sa.ColumnElement[bool], *, blame: bool = True) -> None:
    """Put running jobs whose process is gone back in the queue. A job that keeps dying fails instead."""
    if blame:
        fail(
            condition & (Job.interruptions >= MOST_INTERRUPTIONS - 1),
            f"The job's process died {MOST_INTERRUPTIONS} times, most likely for lack of memory; "
            "use a sample of the data or a larger machine.",
        )
    note = "The job was interrupted, and starts again.\n"
    again = {"state": "queued", "interruptions": Job.interruptions + int(blame), "log": Job.log + note}
    changed(sa.update(Job).where(condition).values(**again, stage="", progress=0.0, curves={}))
    db.session.commit()


def wake_waiting() -> None:
    """Send a message for the oldest waiting jobs of each lane."""
    for lane, slots in LANES.items():
        kinds = [kind for kind in KINDS if KINDS[kind] == lane]
        oldest = sa.select(Job.id).where(Job.state == "queued", Job.kind.in_(kinds)).order_by(Job.id).limit(slots)
        for job_id in db.session.scalars(oldest).all():
            wake(job_id)


def _claim(job_id: int) -> int | None:
    claim = sa.update(Job).where(Job.id == job_id, Job.state == "queued")
    claim = claim.values(state="running", attempt=Job.attempt + 1, stage="Starting", started=now(), heartbeat=now())
    attempt = db.session.scalar(claim.returning(Job.attempt))
    db.session.commit()
    return attempt


def _ended(process: subprocess.Popen[bytes]) -> bool:
    try:
        process.wait(BEAT_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True
