"""How far a log follower has read, as its spool knows it and as the server does.

Each batch says where it ends, and the server stores that together with the batch. So the server's position matches
the flows that it has, also in a backup, and a follower whose spool is lost or has run ahead goes on from there.
"""

import logging
import secrets
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field

from app.sensors.batches import as_parquet
from app.sensors.followed_logs import FollowedLogs
from app.sensors.log_follower import CAUGHT_UP
from app.sensors.spool import Spool

MOST_NOTES = 300
_METADATA = b"flowglass.progress"
_LAST_BATCH = "last batch"
Name = Annotated[str, Field(max_length=64, pattern=r"^[\w ]*$")]
Notes = dict[Name, int | Annotated[float, Field(allow_inf_nan=False)]]

log = logging.getLogger(__name__)


class LogPosition(BaseModel):
    batch: Name = Field(default="", description="The follower's name for its last batch. Empty if there is none.")
    notes: Notes = Field(
        default={},
        max_length=MOST_NOTES,
        description="The bytes read of each of the latest files, by a hash of its start, and when it last caught up.",
    )

    def advanced(self, progress: "PositionUpdate") -> "LogPosition":
        return LogPosition(batch=progress.batch, notes=_joined(self.notes, progress.notes))


class PositionUpdate(LogPosition):
    """What one batch adds to the position. It travels in the batch's Parquet metadata."""

    after: Name
    """The batch before it."""
    file: Name

    @classmethod
    def of(cls, body: bytes | bytearray) -> Self | None:
        with suppress(pa.ArrowException, OSError, ValueError):
            return cls.model_validate_json((pq.read_metadata(pa.py_buffer(body)).metadata or {}).get(_METADATA, b""))
        return None


class PositionTracker:
    """One thread spools a log's chunks through this, and another compares the spool with the server."""

    def __init__(self, path: Path, spool: Spool) -> None:
        self._path, self._spool, self._lock = path, spool, threading.Lock()
        self._unsent = self._all_notes()
        self.moved = threading.Event()
        """Set when the position has been replaced. The reader must clear it, and then open the log afresh."""

    def spool(self, flows: pa.Table, events: pa.Table, file: str, notes: Notes) -> bool:
        """False if the spool has no room, or the chunk was read from a position that has been replaced."""
        with self._lock:
            unsent = _joined(self._unsent, notes)
            progress = PositionUpdate(batch=secrets.token_hex(8), after=self._last_batch(), file=file, notes=unsent)
            body = as_parquet(flows, {_METADATA: progress.model_dump_json()}, events) if flows or events else b""
            if self.moved.is_set() or not self._spool.has_room(body):
                return False
            own = {_LAST_BATCH: progress.batch, "readable": True} if body else {}
            self._spool.put(flows.num_rows, body, notes | own)
            self._unsent = {} if body else unsent
            return True

    def align(self, stored: LogPosition) -> None:
        """Go on from the server's position if it is not the spool's, unless that would lose spooled flows."""
        with self._lock:
            oldest = self._spool.oldest()
            progress = oldest and PositionUpdate.of(oldest.body)
            expected = (progress.after, progress.batch) if progress else (self._last_batch(),)
            if stored.batch and stored.batch in expected:
                return
            if stored.batch and (not oldest or (progress and self._is_still_there(progress))):
                own = progress.notes if progress else self._all_notes()
                # Two followers may share a name, and neither must pass over files because the other has caught up.
                moments = [notes[CAUGHT_UP] for notes in (own, stored.notes) if CAUGHT_UP in notes]
                notes = stored.notes | ({CAUGHT_UP: min(moments)} if moments else {})
                kept = {name: self._spool.note(name) for name in ("name", "readable")}
                self._spool.reset(kept | notes | {_LAST_BATCH: stored.batch})
                self.moved.set()
                log.info("The server's flows end elsewhere than the spool says, so the log is read on from there.")
            self._unsent = self._all_notes()

    def _is_still_there(self, progress: PositionUpdate) -> bool:
        with closing(FollowedLogs(self._path, progress.notes.get)) as followed:
            return followed.has(progress.file)

    def _last_batch(self) -> str:
        return self._spool.note(_LAST_BATCH, "")

    def _all_notes(self) -> Notes:
        return _joined({}, {name: value for name, value in self._spool.notes().items() if type(value) in (int, float)})


def _joined(earlier: Notes, later: Notes) -> Notes:
    """Those that changed last come last, and only so many are kept."""
    unchanged = [(name, value) for name, value in earlier.items() if name not in later]
    return dict([*unchanged, *later.items()][-MOST_NOTES:])
