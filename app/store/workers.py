"""Which workers are alive."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from app.store.database import db, now, settings
from app.store.tables.jobs import Worker


def stale_before() -> datetime:
    """A process whose last heartbeat is older than this counts as dead."""
    return now() - timedelta(seconds=settings().stale_seconds)


def worker_is_alive() -> bool:
    return bool(_living())


def workers_serving(queue: str) -> int:
    return sum(queue in queues for queues in _living())


def all_workers() -> Sequence[Worker]:
    query = sa.select(Worker).order_by(Worker.machine, Worker.process)
    return db.session.scalars(query.execution_options(populate_existing=True)).all()


def _living() -> Sequence[list[str]]:
    """The queues of each running worker."""
    return db.session.scalars(sa.select(Worker.queues).where(Worker.heartbeat >= stale_before())).all()
