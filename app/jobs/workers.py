"""Which workers are alive."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from app.store.database import db, now, settings
from app.store.tables.jobs import Worker


def stale_before() -> datetime:
    """A heartbeat older than this is a dead process's."""
    return now() - timedelta(seconds=settings().stale_seconds)


def living_workers() -> int:
    return db.session.execute(sa.select(sa.func.count()).where(Worker.heartbeat >= stale_before())).scalar_one()


def worker_is_alive() -> bool:
    return living_workers() > 0


def all_workers() -> Sequence[Worker]:
    query = sa.select(Worker).order_by(Worker.machine, Worker.process)
    return db.session.scalars(query.execution_options(populate_existing=True)).all()
