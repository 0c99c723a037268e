"""Stored files. SQL names each one, a file is in place before the row that names it is committed, and none changes.

They lie in the data directory, in a shared folder or in a bucket. Only `scratch/` is always this machine's own.
"""

import json
import logging
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from flask import current_app

from app.store.database import db, settings, take_lock
from app.store.folder import FolderStore, StoredFile, StoreUnavailable, discard

if TYPE_CHECKING:
    from app.store.bucket import BucketStore

SCRATCH = "scratch"
SECRET_KEY = "secret-key"
NAME = re.compile(r"(?!scratch/)[a-z_-]+/[0-9a-f]{24}[^/]*(/[^./\0][^/\0]*)*|secret-key")
"""Matches every stored file and folder, and nothing else in the data directory."""
_HOLDS, _POSTPONED = ".holds", ".postponed"
_HOLD_SECONDS = 600

log = logging.getLogger(__name__)


def store() -> "FolderStore | BucketStore":
    if "files" not in current_app.extensions:
        if settings().files.startswith("s3://"):
            from app.store.bucket import BucketStore

            current_app.extensions["files"] = BucketStore(settings())
        else:
            current_app.extensions["files"] = FolderStore(Path(settings().files or settings().data_dir))
    return current_app.extensions["files"]


def new_name(kind: str, suffix: str = "") -> str:
    """An unused name for a file or folder."""
    if kind == SCRATCH or not settings().files:
        (settings().data_dir / kind).mkdir(exist_ok=True)
    return f"{kind}/{secrets.token_hex(12)}{suffix}"


def path_of(name: str) -> Path:
    """Where to read a stored file, or to work on something in scratch."""
    if _is_scratch(name):
        return settings().data_dir / name
    path, pins = store().path_of(name), current_app.extensions.get("pins")
    if pins is None or isinstance(store(), FolderStore):
        return path
    (pins / name).parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError, FileNotFoundError):
        (pins / name).hardlink_to(path)
    return pins / name


def read(name: str) -> bytes:
    """A small stored file, never from a cache."""
    with store().open(name) as file:
        return file.read()


def pin_in(folder: Path) -> None:
    """Link whatever this process reads into a folder, so that a cache cannot drop it in the middle of a long job."""
    current_app.extensions["pins"] = folder


def keep(scratch: Path, kind: str) -> str:
    """Move a finished file into the store and return its name there."""
    name = new_name(kind, scratch.suffix)
    store().put(scratch, name)
    return name


def keep_copy(scratch: Path, kind: str) -> str:
    """As `keep`, but the file stays. Where the file system has hard links, the copy takes no time and no room."""
    with storing(name := new_name(kind, scratch.suffix)) as copy:
        try:
            copy.hardlink_to(scratch)
        except OSError:
            shutil.copyfile(scratch, copy)
    return name


@contextmanager
def storing(name: str) -> Iterator[Path]:
    """Yield a path to write, which is stored under `name` if the block ends without an error."""
    with scratch_folder() as folder:
        yield folder / Path(name).name
        store().put(folder / Path(name).name, name)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = path_of(new_name(SCRATCH))
    folder.mkdir()
    try:
        yield folder
    finally:
        discard(folder)


def listed(name: str = "") -> dict[str, int]:
    """The size of a stored file, or of each file in a stored folder or in the whole store, in order of name."""
    return {entry.name: entry.size for entry in entries(name)}


def entries(name: str = "") -> list[StoredFile]:
    return sorted(entry for entry in store().entries(name) if NAME.fullmatch(entry.name))


def remove(*names: str | None) -> None:
    """Remove files and folders that no committed row names. While a backup runs, they wait for its end."""
    stored = [name for name in names if name and not _is_scratch(name)]
    for name in filter(None, names):
        if _is_scratch(name):
            discard(path_of(name))
    try:
        if stored and _is_held():
            with storing(f"{_POSTPONED}/{secrets.token_hex(12)}") as path:
                path.write_text(json.dumps(stored))
        else:
            for name in stored:
                store().remove(name)
    except StoreUnavailable as error:
        log.warning("Files that are no longer needed stay in the store. %s", error)


def remove_postponed() -> None:
    for entry in list(store().entries(_POSTPONED)):
        if _is_held():
            return
        with suppress(FileNotFoundError):
            for name in (*json.loads(read(entry.name)), entry.name):
                store().remove(name)


@contextmanager
def holding() -> Iterator[None]:
    """Keep every process from removing stored files. The hold lapses if this process dies."""
    name, done, context = f"{_HOLDS}/{secrets.token_hex(12)}", threading.Event(), current_app.app_context()

    def mark() -> None:
        with storing(name) as path:
            path.write_text("A backup is running.\n")

    def renew() -> None:
        with context:
            while not done.wait(_HOLD_SECONDS / 10):
                with suppress(OSError):
                    mark()

    mark()
    renewal = threading.Thread(target=renew)
    renewal.start()
    try:
        yield
    finally:
        done.set()
        renewal.join()
        store().remove(name)
    remove_postponed()


def secret_key() -> str:
    """The key that signs sessions, the same on every machine. It is made on first use, for its owner's eyes alone."""
    if not listed(SECRET_KEY):
        take_lock(SECRET_KEY)
        if not listed(SECRET_KEY):
            with storing(SECRET_KEY) as path:
                path.touch(mode=0o600)
                path.write_text(secrets.token_hex(32))
        db.session.commit()
    return read(SECRET_KEY).decode()


def _is_scratch(name: str) -> bool:
    return name.partition("/")[0] == SCRATCH


def _is_held() -> bool:
    return any(entry.written > time.time() - _HOLD_SECONDS for entry in store().entries(_HOLDS))
