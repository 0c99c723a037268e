"""Sharing one job among workers.

The job's own process and each helper go through the same work in the same order, and do the pieces that they claim
first. A helper's outcomes come back through SQL. The claims of a helper that dies are dropped, and the job's own
process then does those pieces, so it never depends on a helper.
"""

import sqlalchemy as sa

from app.jobs.kinds import KINDS
from app.jobs.queue import in_lane
from app.store.database import changed, db, now
from app.store.tables.jobs import Job, Piece
from worker.db_retry import with_db_retry


class Superseded(Exception):
    """The job was cancelled or given to another attempt, so this one must store nothing."""


def current(job_id: int, attempt: int) -> sa.ColumnElement[bool]:
    """Holds only while this attempt is the one that may write."""
    return (Job.id == job_id) & (Job.attempt == attempt) & (Job.state == "running")


class Pieces:
    def __init__(self, job: Job, attempt: int, helper: str | None) -> None:
        self.helping, self.collected = helper is not None, 0
        self._job_id, self._lane, self._attempt, self._helper = job.id, KINDS[job.kind], attempt, helper

    def invite(self, wanted: bool = True) -> None:
        """Say whether idle workers should join in."""
        self._write(sa.update(Job).where(current(self._job_id, self._attempt)).values(wants_help=wanted))

    def claim(self, name: str) -> bool:
        """Take on a piece, unless another process has."""
        waiting = sa.select(sa.exists().where(Job.state == "queued", in_lane(self._lane)))
        if self.helping and with_db_retry(lambda: db.session.scalar(waiting)):
            # A job that has not begun needs this worker more.
            raise Superseded
        if with_db_retry(lambda: db.session.scalar(sa.select(sa.exists().where(self._named(name))))):
            return False
        own = {"helper": self._helper, "heartbeat": now() if self.helping else None}
        try:
            self._write(sa.insert(Piece).values(job_id=self._job_id, attempt=self._attempt, name=name, **own))
        except sa.exc.IntegrityError:
            db.session.rollback()
            # A commit may have gone through though its answer was lost.
            return bool(db.session.scalar(sa.select(sa.exists().where(self._own(name)))))
        return True

    def deliver(self, name: str, outcome: bytes) -> None:
        self._write(sa.update(Piece).where(self._own(name)).values(outcome=outcome, heartbeat=None))

    def collect(self, name: str) -> bytes | None:
        """What a helper made of a piece, if it is done. It is handed over once."""
        outcome = with_db_retry(lambda: db.session.scalar(sa.select(Piece.outcome).where(self._named(name))))
        if outcome is not None:
            self._write(sa.update(Piece).where(self._named(name)).values(outcome=None))
            self.collected += 1
        return outcome

    def _named(self, name: str) -> sa.ColumnElement[bool]:
        return (Piece.job_id == self._job_id) & (Piece.attempt == self._attempt) & (Piece.name == name)

    def _own(self, name: str) -> sa.ColumnElement[bool]:
        return self._named(name) & (Piece.helper == self._helper)

    @staticmethod
    def _write(statement: sa.Executable) -> None:
        def write() -> None:
            db.session.execute(statement, execution_options={"synchronize_session": False})
            db.session.commit()

        with_db_retry(write)


def beat_for(helper: str) -> None:
    changed(sa.update(Piece).where(Piece.helper == helper, Piece.heartbeat.is_not(None)).values(heartbeat=now()))


def drop_claims(condition: sa.ColumnElement[bool]) -> None:
    """Free the unfinished pieces of the helpers that match."""
    db.session.execute(sa.delete(Piece).where(Piece.heartbeat.is_not(None), condition))
