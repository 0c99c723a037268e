"""A file that grows by a record for each message, for a log shipper to follow, and is rotated at a size."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import sqlalchemy as sa

from app.destinations.messages import Message, Undelivered
from app.destinations.settings import FileSettings
from app.exports.formats import FORMATS
from app.store.database import db, settings
from app.store.tables.destinations import Destination
from ml.errors import InputError

TITLE = "File"


def folder() -> Path:
    return (FileSettings().export_dir or settings().data_dir / "exports").expanduser()


def check(address: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", address):
        raise InputError(
            f"Name the file with up to 64 letters, digits, - and _, such as alerts. It is kept in {folder()}, "
            "which FLOWGLASS_EXPORT_DIR sets."
        )


def shown(destination: Destination) -> str:
    return str(_path(destination))


def send(destination: Destination, messages: Iterable[Message]) -> Iterator[Message]:
    """The file is opened anew each time, so it may be rotated."""
    path = _path(destination)
    path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    _rotate_if_due(path, heading := FORMATS[destination.format].heading)
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o640)
    with os.fdopen(descriptor, "ab") as file:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
            raise Undelivered(f"{path} is a link or a special file, so it is left alone.")
        # A full disk may have left half a record, which must not spoil the next.
        start = "\n" * (os.pread(descriptor, 1, found.st_size - 1) != b"\n") if found.st_size else heading
        sent = list(messages)
        file.write((start + "".join(f"{message.text}\n" for message in sent)).encode())
        file.flush()
        os.fsync(descriptor)
    yield from sent


def _rotate_if_due(path: Path, heading: str) -> None:
    """Each destination has an equal share of the limit: half for its file, and half for the one before."""
    if path.is_symlink() or not path.is_file() or (found := path.stat()).st_nlink > 1:
        return
    destinations = db.session.scalar(sa.select(sa.func.count(Destination.id)).filter_by(kind="file")) or 1
    with path.open("rb") as file:
        # Rows must not be added under the heading of a version that had other columns.
        fits = heading.encode().startswith(file.read(len(heading.encode())))
    if not fits or found.st_size >= FileSettings().keep_export_bytes / destinations / 2:
        path.replace(f"{path}.previous")


def _path(destination: Destination) -> Path:
    """With a fixed start and end, no name can be that of Flowglass's own data or of another program's file."""
    return folder() / f"flowglass-{destination.address}{FORMATS[destination.format].suffix}"
