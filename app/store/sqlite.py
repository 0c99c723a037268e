"""Makes SQLite fit for many threads and processes."""

import fcntl
import os
import re
import sqlite3
import threading
from pathlib import Path
from typing import Any

import sqlalchemy as sa

WAIT_SECONDS = 60
# Reads take no lock, and a transaction takes the write lock with its first write. A deferred transaction that upgraded
# its lock could fail at once, whatever the timeout.
ENGINE_OPTIONS = {"connect_args": {"isolation_level": "IMMEDIATE", "timeout": WAIT_SECONDS}}
_WRITES = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE)\b", re.IGNORECASE)


def configure(engine: sa.Engine) -> None:
    sa.event.listen(engine, "connect", _configure_connection)
    turnstile = _WriterLock(Path(f"{engine.url.database}-turn"))
    for event in ("do_execute", "do_executemany"):
        sa.event.listen(engine, event, turnstile.begin_if_writing)


class _WriterLock:
    """Lets one writer at a time wait for the write lock.

    SQLite's waiters poll, ever more slowly, so in a crowd newcomers pass them until they time out.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._threads = path, threading.Lock()

    def begin_if_writing(self, cursor: sqlite3.Cursor, statement: str, *_: Any) -> None:
        if cursor.connection.in_transaction or not _WRITES.match(statement):
            return
        if not self._threads.acquire(timeout=WAIT_SECONDS):
            raise sqlite3.OperationalError("database is locked")
        try:
            with os.fdopen(os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o644)) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    cursor.execute("BEGIN IMMEDIATE")
                finally:
                    # A child that another thread is just starting has the file open too.
                    fcntl.flock(file, fcntl.LOCK_UN)
        finally:
            self._threads.release()


def _configure_connection(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA foreign_keys=ON")
    # The log of a large transaction would otherwise keep its size for good.
    connection.execute(f"PRAGMA journal_size_limit={64 << 20}")
