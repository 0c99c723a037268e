"""Stored files in an S3-compatible bucket, read through a bounded cache on this machine."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from pyarrow import fs

from app.settings import Settings
from app.store.folder import StoredFile, StoreUnavailable, discard, entries_under
from ml.runtime.atomic_files import atomic_write

IN_USE_SECONDS = 60
"""How long a file stays in the cache after its path was given out, even if the cache is over its limit."""
TRIM_SECONDS = 10
CHUNK_BYTES = 16 << 20


class BucketStore:
    def __init__(self, settings: Settings) -> None:
        if settings.s3_access_key:
            # Given keys or not, the AWS library would ask the instance metadata service about the machine.
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        self._s3 = fs.S3FileSystem(
            access_key=settings.s3_access_key.get_secret_value() or None,
            secret_key=settings.s3_secret_key.get_secret_value() or None,
            endpoint_override=settings.s3_endpoint or None,
            region=settings.s3_region,
            connect_timeout=5,
            request_timeout=60,
        )
        self._root = settings.files.removeprefix("s3://").strip("/")
        self._cache, self._most_bytes = settings.data_dir / "cache", settings.cache_bytes
        self._scratch = settings.data_dir / "scratch"
        self._trimmed, self._added = 0.0, 0

    def check(self) -> None:
        bucket = self._root.partition("/")[0]
        with self._reaching():
            found = self._s3.get_file_info(bucket)
        if found.type == fs.FileType.NotFound:
            raise StoreUnavailable(f"There is no bucket {bucket} for stored files; make it.")

    def put(self, file: Path, name: str) -> None:
        with self._reaching():
            fs.copy_files(str(file), f"{self._root}/{name}", fs.LocalFileSystem(), self._s3, chunk_size=CHUNK_BYTES)
        self._admit(file, name)

    def path_of(self, name: str) -> Path:
        """The copy in the cache. As in a folder, the path of a file that is not stored leads nowhere."""
        path = self._cache / name
        try:
            os.utime(path)
        except FileNotFoundError:
            self._scratch.mkdir(exist_ok=True)
            with suppress(FileNotFoundError), TemporaryDirectory(dir=self._scratch) as folder:
                with self.open(name) as stored, Path(folder, "part").open("wb") as part:
                    shutil.copyfileobj(stored, part, CHUNK_BYTES)
                self._admit(Path(folder, "part"), name)
        return path

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Read past the cache."""
        with self._reaching(), self._s3.open_input_file(f"{self._root}/{name}") as file:
            yield file

    def entries(self, name: str) -> Iterator[StoredFile]:
        key = f"{self._root}/{name}".rstrip("/")
        with self._reaching():
            found = [self._s3.get_file_info(key)]
            if found[0].type == fs.FileType.Directory:
                found = self._s3.get_file_info(fs.FileSelector(key, recursive=True, allow_not_found=True))
        for each in found:
            if each.is_file:
                yield StoredFile(each.path.removeprefix(f"{self._root}/"), each.size, each.mtime.timestamp())

    def remove(self, name: str) -> None:
        key = f"{self._root}/{name}"
        with self._reaching(), suppress(FileNotFoundError):
            is_folder = self._s3.get_file_info(key).type == fs.FileType.Directory
            (self._s3.delete_dir if is_folder else self._s3.delete_file)(key)
        discard(self._cache / name)

    def _admit(self, file: Path, name: str) -> None:
        path = self._cache / name
        self._added += file.stat().st_size
        if self._added > self._most_bytes / 100 or time.monotonic() > self._trimmed + TRIM_SECONDS:
            self._trim(room=file.stat().st_size)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as part:
            shutil.move(file, part)
            os.utime(part)

    def _trim(self, room: int) -> None:
        """Drop the files used longest ago, until `room` more bytes fit."""
        self._trimmed, self._added = time.monotonic(), 0
        cached = sorted(entries_under(self._cache, ""), key=lambda entry: entry.written)
        excess = sum(entry.size for entry in cached) + room - self._most_bytes
        for entry in cached:
            if excess <= 0 or entry.written > time.time() - IN_USE_SECONDS:
                return
            discard(self._cache / entry.name)
            excess -= entry.size

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # A missing key and the local disk's errors have numbers, and the server's have none.
            if error.errno:
                raise
            raise StoreUnavailable(f"Cannot use s3://{self._root}: {error}") from error
