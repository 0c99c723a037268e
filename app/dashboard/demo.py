"""Asking for the demo."""

import sqlalchemy as sa

from app.jobs import queue
from app.store.database import db
from app.store.tables import Dataset, Job


def request_demo(user: str) -> Job | None:
    """Start the demo, unless it is already here or on its way."""
    present = sa.exists().where(Dataset.synthetic) | sa.exists().where(Job.kind == "demo", queue.ACTIVE)
    return None if db.session.scalar(sa.select(present)) else queue.submit("demo", "Make the synthetic demo", user)
