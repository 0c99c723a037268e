"""Waiting out a database that is restarting, so that hours of work are not lost to it."""

import time
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from app.store.database import db

Outcome = TypeVar("Outcome")
MOST_SECONDS = 120


def with_db_retry(transaction: Callable[[], Outcome]) -> Outcome:
    """Repeat a step that begins a transaction until the database takes it."""
    deadline = time.monotonic() + MOST_SECONDS
    while True:
        try:
            return transaction()
        except sa.exc.OperationalError:
            db.session.rollback()
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
