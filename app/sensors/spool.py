"""Batches on a sensor's own disk, from when they are made until the server has them."""

import json
import sqlite3
import threading
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ml.errors import InputError

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS batches (id INTEGER PRIMARY KEY AUTOINCREMENT, flows INTEGER, body BLOB);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
"""
_OVERHEAD = 4096
"""What a batch may waste in SQLite's pages."""


class SpooledBatch(NamedTuple):
    id: int
    flows: int
    body: bytes


class Spool:
    """A queue in an SQLite file, so that a batch and the note of how far a log has been read are stored as one."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._claim = FileLock(path.with_suffix(".lock"))
        try:
            self._claim.acquire(timeout=2)
        except Timeout:
            raise InputError(f"Another sensor is using {path}: stop it, or give this one another --spool.") from None
        self._most_bytes, self._lock = most_bytes, threading.RLock()
        self._file = sqlite3.connect(path, check_same_thread=False)
        self._file.executescript(_SCHEMA)
        totals = self._file.execute("SELECT total(flows), total(length(body) + ?) FROM batches", [_OVERHEAD])
        self.flows, self._bytes = map(int, totals.fetchone())

    def has_room(self, body: bytes) -> bool:
        return not self._bytes or self._bytes + len(body) + _OVERHEAD <= self._most_bytes

    def put(self, flows: int, body: bytes, notes: dict[str, Any] | None = None) -> None:
        """Without a body, only the notes are stored."""
        with self._lock:
            with self._file:
                if body:
                    self._file.execute("INSERT INTO batches (flows, body) VALUES (?, ?)", [flows, body])
                self._write_notes(notes or {})
            self.flows, self._bytes = self.flows + flows, self._bytes + (len(body) + _OVERHEAD) * bool(body)

    def reset(self, notes: dict[str, Any]) -> None:
        """Drop every batch, and keep only these notes."""
        with self._lock:
            with self._file:
                self._file.execute("DELETE FROM batches")
                self._file.execute("DELETE FROM notes")
                self._write_notes(notes)
            self.flows = self._bytes = 0

    def notes(self) -> dict[str, Any]:
        """In the order in which they were last written."""
        with self._lock:
            rows = self._file.execute("SELECT name, value FROM notes ORDER BY rowid").fetchall()
        return {name: json.loads(value) for name, value in rows}

    def note(self, name: str, default: Any = None) -> Any:
        with self._lock:
            found = self._file.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return json.loads(found[0]) if found else default

    def oldest(self) -> SpooledBatch | None:
        with self._lock:
            found = self._file.execute("SELECT id, flows, body FROM batches ORDER BY id LIMIT 1").fetchone()
        return found and SpooledBatch(*found)

    def drop(self, batch: SpooledBatch) -> bool:
        """Whether it was still there."""
        with self._lock:
            with self._file:
                dropped = self._file.execute("DELETE FROM batches WHERE id = ?", [batch.id]).rowcount
            self.flows -= dropped * batch.flows
            self._bytes -= dropped * (len(batch.body) + _OVERHEAD)
        return bool(dropped)

    def close(self) -> None:
        self._file.close()
        self._claim.release()

    def _write_notes(self, notes: dict[str, Any]) -> None:
        values = [(name, json.dumps(value)) for name, value in notes.items()]
        self._file.executemany("REPLACE INTO notes VALUES (?, ?)", values)
