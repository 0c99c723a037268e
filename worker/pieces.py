"""The pieces of a large job. Each is a task for any idle worker, and the job's own process does those that are left."""

import time
from collections.abc import Iterator
from functools import partial

import sqlalchemy as sa

from app.jobs.kinds import KINDS
from app.jobs.queue import publish_on_commit
from app.store.database import db, upsert
from app.store.tables.jobs import Piece
from app.store.workers import stale_before, workers_serving
from worker.attempt import Attempt, with_db_retry

POLL_SECONDS = 0.1


def add_pieces(attempt: Attempt, names: list[str]) -> None:
    for name in names:
        upsert(Piece, job_id=attempt.job.id, attempt=attempt.number, name=name, state="queued")
    if names and workers_serving(KINDS[attempt.job.kind]) > 1:
        publish_on_commit(attempt.job, *names)
    db.session.commit()


def store_outcome(attempt: Attempt, outcome: bytes) -> None:
    db.session.execute(sa.update(Piece).where(_own(attempt), Piece.name == attempt.piece).values(outcome=outcome))
    db.session.commit()


def gather(attempt: Attempt, names: list[str]) -> Iterator[sa.Row[str, bytes | None]]:
    """Each piece's name and outcome, once no living task is working on it. One without an outcome is still to do."""
    left = list(names)
    while left:
        if ended := with_db_retry(partial(_end_first, attempt, left)):
            left.remove(ended.name)
            yield ended
        else:
            time.sleep(POLL_SECONDS)


def _end_first(attempt: Attempt, names: list[str]) -> sa.Row[str, bytes | None] | None:
    idle = _own(attempt) & Piece.name.in_(names) & ((Piece.state != "running") | (Piece.heartbeat < stale_before()))
    first = min(db.session.scalars(sa.select(Piece.name).where(idle)).all(), key=names.index, default=None)
    end = sa.update(Piece).where(idle, Piece.name == first).values(state="ended").returning(Piece.name, Piece.outcome)
    ended = db.session.execute(end).first() if first else None
    db.session.commit()
    return ended


def _own(attempt: Attempt) -> sa.ColumnElement[bool]:
    return (Piece.job_id == attempt.job.id) & (Piece.attempt == attempt.number)
