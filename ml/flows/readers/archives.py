"""Lists the input's files, opening folders, archives and compression within the size limits."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ml.errors import InputError
from ml.flows.readers import limits
from ml.flows.readers.skip_counter import printable
from ml.runtime import safe_zip

HEAD = limits.MIB
_COMPRESSION: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)
# What zipfile and tarfile raise for a name that is empty or not UTF-8, a header field that is not a number, or a long
# chain of headers.
_BAD_HEADER = (IndexError, ValueError, RecursionError)
_LONGEST_NAME = 200


@dataclass
class InputFile:
    """One unpacked file. It can be read until the iteration moves to the next."""

    name: str
    stream: IO[bytes]
    head: bytes
    named: bool
    """Whether the user named this file itself, and not a folder or archive that holds it."""
    path: Path | None
    """Where it lies on disk, if it is not packed."""
    advance: Callable[[float], None]
    """Reports the fraction read, for a format that does not read the stream from start to end."""
    is_workbook: bool = False

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The content as a file that allows random access."""
        with self.path.open("rb") if self.path else tempfile.TemporaryFile() as file:
            if not self.path:
                shutil.copyfileobj(self.stream, file)
                file.seek(0)
            yield file


class InputFiles:
    """Every file in the given paths, in order. Each iteration opens them again."""

    def __init__(self, paths: Sequence[Path]) -> None:
        if not paths:
            raise InputError("No file was given: choose at least one file of flows or packets.")
        self._files = [(file, file == path, file.stat().st_size) for path in paths for file in _files_in(path)]
        if not self._files:
            raise InputError(f"The folder {paths[0].name} is empty: choose one that holds flows or packets.")
        limits.check_members("The input", len(self._files))
        self._total = sum(size for _, _, size in self._files)
        if self._total > limits.UPLOAD_BYTES:
            raise InputError(
                f"The input is larger than the limit of {limits.UPLOAD_BYTES // limits.GIB} GiB: "
                "compress it or split it into several datasets."
            )
        self._finished = self._position = self._size = self._members = 0
        self._file: IO[bytes] = io.BytesIO()

    @property
    def fraction(self) -> float:
        return min(1.0, (self._finished + self._position) / max(self._total, 1))

    def __iter__(self) -> Generator[InputFile]:
        self._finished = self._position = self._members = 0
        self._unpacked = [0] * (limits.NESTING + 1)
        for path, named, size in self._files:
            with _as_input_error(path.name), path.open("rb") as file:
                self._size, self._unpacked[0] = size, 0
                yield from self._open(path.name, file, named, 0, path)
            self._finished, self._position = self._finished + size, 0

    def _open(
        self, name: str, source: IO[bytes], named: bool, depth: int, path: Path | None = None
    ) -> Iterator[InputFile]:
        if depth > limits.NESTING:
            raise InputError(f"{name} is packed more than the limit of {limits.NESTING} layers deep: unpack it first.")
        stream = io.BufferedReader(
            _CountingReader(name, source, lambda count: self._count_bytes(name, depth, count)), HEAD
        )
        if path:
            self._file = stream
        member = InputFile(name, stream, stream.peek(HEAD), named, path, self._advance if path else lambda _: None)
        opener = next((opener for magic, opener in _COMPRESSION.items() if re.match(magic, member.head)), None)
        if opener:
            yield from self._open(name, opener(stream), named, depth + 1)
        elif member.head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with _as_input_error(name, *_BAD_HEADER):
                yield from self._zip(member, depth)
        elif member.head[257:263] in (b"ustar\0", b"ustar "):
            with _as_input_error(name, *_BAD_HEADER):
                yield from self._tar(member, depth)
        else:
            yield member

    def _zip(self, member: InputFile, depth: int) -> Iterator[InputFile]:
        with member.seekable() as file:
            limits.check_members(member.name, _zip_entries(file))
            archive = zipfile.ZipFile(file)
            entries = sorted(archive.infolist(), key=lambda entry: _natural(entry.filename))
            self._count(member.name, len(entries))
            limits.check_unpacked(member.name, sum(entry.file_size for entry in entries), self._size)
            if "xl/workbook.xml" in archive.namelist():
                yield replace(member, stream=file, is_workbook=True)
                return
            if member.path:
                self._file = file
            for entry in entries:
                if entry.flag_bits & 1:
                    raise InputError(f"{member.name} is protected by a password: unpack it first.")
                if not entry.is_dir() and _visible(entry.filename):
                    with safe_zip.open_member(archive, entry) as inner:
                        yield from self._open(_inside(entry.filename, member), inner, False, depth + 1)

    def _tar(self, member: InputFile, depth: int) -> Iterator[InputFile]:
        with tarfile.open(fileobj=member.stream, mode="r|", bufsize=2**16) as archive:
            for entry in archive:
                self._count(member.name, 1)
                limits.check_unpacked(member.name, entry.size, self._size)
                if entry.isfile() and _visible(entry.name) and (inner := archive.extractfile(entry)):
                    yield from self._open(_inside(entry.name, member), inner, False, depth + 1)

    def _advance(self, fraction: float) -> None:
        self._position = int(fraction * self._size)

    def _count(self, name: str, members: int) -> None:
        self._members += members
        limits.check_members(name, self._members)

    def _count_bytes(self, name: str, depth: int, count: int) -> None:
        self._unpacked[depth] += count
        self._position = self._file.tell() if depth else self._unpacked[0]
        # The ratio is checked against the bytes read so far, so that a large zip bomb stops as early as a small one.
        if depth:
            limits.check_unpacked(name, self._unpacked[depth], self._finished + self._position)


class _CountingReader(io.RawIOBase):
    """Counts what is read, and names the file when unpacking fails."""

    def __init__(self, name: str, source: IO[bytes], on_read: Callable[[int], None]) -> None:
        self._name, self._source, self._count_bytes = name, source, on_read
        self._position = 0

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _as_input_error(self._name, *_BAD_HEADER):
            count: int = self._source.readinto(memoryview(buffer)[:HEAD])  # type: ignore[attr-defined]
        self._position += count
        self._count_bytes(count)
        return count


@contextmanager
def _as_input_error(name: str, *also: type[Exception]) -> Iterator[None]:
    damage: tuple[type[Exception], ...] = _DAMAGE + also
    try:
        yield
    except PermissionError:
        raise InputError(f"{name} cannot be opened: give this user permission to read it.") from None
    except damage as error:
        reason = printable(str(error)[:_LONGEST_NAME])
        raise InputError(f"{name} is cut off or damaged and cannot be unpacked ({reason}): copy it again.") from None


def _inside(name: str, archive: InputFile) -> str:
    return f"{printable(name[-_LONGEST_NAME:])} in {archive.name}"


def _files_in(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"There is no file or folder {path}: check the name.")
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    files = list(islice((file for file in found if _visible(file.relative_to(path).as_posix())), limits.MEMBERS + 1))
    limits.check_members(path.name, len(files))
    return sorted((file for file in files if file.is_file()), key=lambda file: _natural(str(file)))


def _visible(name: str) -> bool:
    return not any(part.startswith((".", "__MACOSX", "~$")) and part != ".." for part in PurePosixPath(name).parts)


def _natural(name: str) -> str:
    """A sort key that puts part2 before part10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _zip_entries(file: IO[bytes]) -> int:
    """The count in a zip's closing record. `zipfile` would tell only after it had loaded every entry."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16 - 22))
    _, found, record = file.read().rpartition(b"PK\x05\x06")
    if not found:
        return 0
    count, directory_bytes = struct.unpack_from("<HI", record.ljust(12, b"\0"), 6)
    return int(max(count, directory_bytes // 1024 if directory_bytes < 2**32 - 1 else 0))
