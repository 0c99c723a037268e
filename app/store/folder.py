"""Stored files in a folder: the data directory, or one that every machine mounts."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, NamedTuple


class StoredFile(NamedTuple):
    name: str
    size: int
    written: float


class StoreUnavailable(OSError):
    """The place that holds the stored files does not answer."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def check(self) -> None:
        if not self.root.is_dir():
            raise StoreUnavailable(f"There is no folder {self.root} for stored files; make or mount it.")

    def put(self, file: Path, name: str) -> None:
        """Move a file in. It appears whole, and is on the disk before any row can name it."""
        self.check()
        part, target = self.root / "scratch" / secrets.token_hex(12), self.root / name
        for folder in (part.parent, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            shutil.move(file, part)
            flush(part)
            part.replace(target)
        finally:
            part.unlink(missing_ok=True)
        for parent in Path(name).parents:
            flush(self.root / parent)

    def path_of(self, name: str) -> Path:
        return self.root / name

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return (self.root / name).open("rb")

    def entries(self, name: str) -> Iterator[StoredFile]:
        self.check()
        return entries_under(self.root, name)

    def remove(self, name: str) -> None:
        discard(self.root / name)


def entries_under(root: Path, name: str) -> Iterator[StoredFile]:
    """The file of this name, or the files below the folder of this name."""
    walked = (Path(folder, file) for folder, _, found in os.walk(root / name) for file in found)
    for path in [root / name] if (root / name).is_file() else walked:
        with suppress(FileNotFoundError):
            status = path.stat()
            yield StoredFile(path.relative_to(root).as_posix(), status.st_size, status.st_mtime)


def discard(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
