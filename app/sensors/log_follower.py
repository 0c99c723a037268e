"""The new lines of another sensor's log, through rotation and restarts.

A file is known by its first record, not by its name, so it is recognised after being renamed, copied or compressed.
"""

import bz2
import gzip
import hashlib
import logging
import lzma
import math
import os
import re
import stat
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import chain
from pathlib import Path
from typing import IO, Any

from ml.errors import InputError
from ml.flows.readers.limits import LINE_CHARACTERS, MIB

CHUNK_BYTES = 4 * MIB
LATE_SECONDS = 3600
"""A rotated file is passed over if it last changed this long before the follower last caught up."""
ROTATION_SECONDS = 15
"""How long a log that was there may be missing before that is a fault."""
CAUGHT_UP = "caught up"
_PASSED_OVER = -1
_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_NFCAPD = b"\x0c\xa5"
# nfdump's own CSV has whole seconds up to 1.7.4, and no flags or replies since. These tags mean the same in all.
_NFDUMP_COLUMNS = {"ts": "%tsr"} | {
    name: f"%{name}" for name in ("td", "pr", "sa", "sp", "da", "dp", "flg", "stos", "ipkt", "ibyt", "opkt", "obyt")
}
_NFDUMP_EVENTS = {"evt": "%evt", "nfc": "%nfc", "msec": "%msec"}
"""An nfdump that was built without support for firewalls refuses these."""
_STAMP = r"([._-]+\d[\d:._T-]*)?"
_PACKED = r"(\.old)?(\.gz|\.bz2|\.xz)?"
_HEADER_LINES = 100
_OPENING_BYTES = 4096
_BEING_PACKED = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)

log = logging.getLogger(__name__)


@dataclass
class Chunk:
    file: str
    """The identity of the file that the lines are from."""
    header: bytes
    lines: list[bytes]
    notes: dict[str, Any]
    """To be stored together with the lines' flows. They say where to go on from."""


class LogFollower:
    """`path` is a log, or a folder that nfcapd fills. `note` reads the notes of the chunks that have been stored."""

    def __init__(self, path: Path, note: Callable[..., Any]) -> None:
        self._path, self._note = path, note
        self._read: dict[tuple[int, int], tuple[int, int]] = {}
        """The size and time at which each file, by device and inode, was last read to its end."""
        self._held: dict[tuple[int, int], IO[bytes]] = {}
        """The latest files that had the log's name. They stay open, since rotation may delete one or move it away."""
        self.caught_up: float | None = note(CAUGHT_UP)
        self._existed = self._grown = -math.inf

    def fault(self) -> str:
        """Why there is nothing to follow, or ""."""
        name = str(self._path)[-500:]
        try:
            is_folder = stat.S_ISDIR(self._path.stat().st_mode)
        except FileNotFoundError:
            rotating = time.time() - self._existed < ROTATION_SECONDS
            return "" if rotating else f"The log {name} does not exist: check its name, and the program that writes it."
        except OSError as error:
            return f"The log {name} cannot be read: {error.strerror}."
        self._existed = time.time()
        if not os.access(self._path, os.R_OK):
            return f"The log {name} cannot be read: let the sensor's user read it."
        if is_folder and not any(self._path.rglob("nfcapd.*")):
            return f"The folder {name} has no files of nfcapd or Zeek: for another log, follow its file."
        return ""

    def quiet(self) -> float:
        """Seconds since the log last grew. Its own time counts, so that a restart does not hide a long silence."""
        with suppress(OSError):
            self._grown = max(self._grown, self._path.stat().st_mtime)
        return max(time.time() - self._grown, 0) if self._grown > 0 else 0

    def has(self, file: str) -> bool:
        """Whether the file with this identity can still be found."""
        current = [self._path] if self._path.is_file() else []
        return file in _identities(chain(current, (path for path, _ in self._rotated(self.caught_up or 0))))

    def news(self) -> Iterator[Chunk]:
        """The whole lines that have not been read yet, oldest file first. Store each chunk before taking the next."""
        began = time.time()
        if self.caught_up is None:
            # Files that were rotated before following began are skipped.
            history = _identities(path for path, _ in self._rotated(began))
            yield Chunk("", b"", [], dict.fromkeys(history, _PASSED_OVER) | {CAUGHT_UP: began})
            self.caught_up = began
        self._hold_current()
        found: dict[tuple[int, int], tuple[os.stat_result, Path | IO[bytes]]]
        found = {key: (os.fstat(file.fileno()), file) for key, file in self._held.items()}
        for path, status in self._rotated(self.caught_up):
            found.setdefault(_inode(status), (status, path))
        current, complete = next(reversed(self._held), None), True
        for key, (status, source) in sorted(found.items(), key=lambda item: (item[0] == current, item[1][0].st_mtime)):
            if self._read.get(key) != (version := (status.st_size, status.st_mtime_ns)):
                # Only a file that is no longer written to may end without a line break.
                settled = key != current and began - status.st_mtime > 10
                try:
                    unfinished = yield from self._chunks(source, settled=settled)
                except FileNotFoundError:
                    complete = False
                else:
                    if not unfinished or key == current:
                        self._read[key] = version
        self._read = {key: version for key, version in self._read.items() if key in found}
        if complete:
            self.caught_up = began

    def close(self) -> None:
        for key in list(self._held):
            self._release(key)

    def _hold_current(self) -> None:
        with suppress(FileNotFoundError):
            if self._path.is_file() and _inode(self._path.stat()) != next(reversed(self._held), None):
                file = self._path.open("rb")
                self._release(key := _inode(os.fstat(file.fileno())))
                self._held[key] = file
        for key, earlier in list(self._held.items())[:-1]:
            status = os.fstat(earlier.fileno())
            if self._read.get(key) == (status.st_size, status.st_mtime_ns) and time.time() - status.st_ctime > 60:
                self._release(key)

    def _release(self, key: tuple[int, int]) -> None:
        if file := self._held.pop(key, None):
            file.close()

    def _rotated(self, since: float) -> Iterator[tuple[Path, os.stat_result]]:
        """Files beside the log that are named after it, those in Zeek's dated folders, or those of nfcapd."""
        if self._path.is_dir():
            name, paths = re.compile(r"nfcapd\.\d+"), list(self._path.rglob("nfcapd.*"))
        else:
            stem, suffix = re.escape(self._path.stem), re.escape(self._path.suffix)
            name = re.compile(f"{stem}{_STAMP}{suffix}{_STAMP}{_PACKED}")
            first_day = str(date.fromtimestamp(since) - timedelta(days=2))
            days = [day for day in self._path.parent.parent.glob("????-??-??") if day.name >= first_day]
            paths = [path for folder in (self._path.parent, *days) for path in folder.glob("*")]
        for path in paths:
            with suppress(FileNotFoundError):
                named = path != self._path and name.fullmatch(path.name)
                if named and (status := path.stat()).st_mtime >= since - LATE_SECONDS:
                    yield path, status

    def _chunks(self, source: Path | IO[bytes], *, settled: bool) -> Generator[Chunk, None, bool]:
        """Returns whether anything is left unread, such as a part of a line."""
        with ExitStack() as stack, suppress(*_BEING_PACKED):
            # A new buffer each time, since the file may have been cut short and written again.
            raw = source.open("rb") if isinstance(source, Path) else os.fdopen(os.dup(source.fileno()), "rb")
            stack.enter_context(raw).seek(0)
            opening, file = os.pread(raw.fileno(), _OPENING_BYTES, 0), _as_text(raw, stack)
            if not (start := _start_of(file)):
                return False
            name, header = start
            if (at := self._note(name, len(header))) == _PASSED_OVER:
                return False
            file.seek(at)
            while block := file.read(CHUNK_BYTES):
                block += b"" if block.endswith(b"\n") else file.readline(LINE_CHARACTERS)
                endless = len(block) >= CHUNK_BYTES + LINE_CHARACTERS
                whole = len(block) if settled or endless else block.rfind(b"\n") + 1
                # If the file was copied and truncated meanwhile, these bytes are not the ones that were meant.
                if not whole or os.pread(raw.fileno(), len(opening), 0) != opening:
                    return True
                at, self._grown = at + whole, time.time()
                yield Chunk(name, header, block[:whole].splitlines(), {name: at, CAUGHT_UP: self.caught_up})
                if whole < len(block):
                    return True
        return False


def _identities(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        with suppress(FileNotFoundError, *_BEING_PACKED), ExitStack() as stack:
            if start := _start_of(_as_text(stack.enter_context(path.open("rb")), stack)):
                yield start[0]


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _as_text(raw: IO[bytes], stack: ExitStack) -> IO[bytes]:
    magic = os.pread(raw.fileno(), 2, 0)
    if magic != _NFCAPD:
        return stack.enter_context(_OPENERS[magic](raw)) if magic in _OPENERS else raw
    text = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    for columns in (_NFDUMP_COLUMNS | _NFDUMP_EVENTS, _NFDUMP_COLUMNS):
        text.truncate(text.seek(0))
        header = text.write(",".join(columns).encode() + b"\n")
        text.flush()
        form = "fmt:" + ",".join(columns.values())
        command = ["nfdump", "-r", f"/dev/fd/{raw.fileno()}", "-q", "-N", "-6", "-o", form]
        try:
            done = subprocess.run(command, stdout=text, pass_fds=[raw.fileno()])
        except FileNotFoundError:
            raise InputError("Following nfcapd's files needs the nfdump command: install it.") from None
        text.seek(header)
        if not done.returncode or text.read(_OPENING_BYTES).count(b",") >= len(columns) - 1:
            break
    if done.returncode:
        log.warning("nfdump could not read all of %s.", raw.name)
    text.seek(0)
    return text


def _start_of(file: IO[bytes]) -> tuple[str, bytes] | None:
    """A file's identity and its header, once it has one whole record."""
    header = b""
    for _ in range(_HEADER_LINES):
        line = file.readline(LINE_CHARACTERS)
        if not line.endswith(b"\n") and len(line) < LINE_CHARACTERS:
            return None
        # Comments and a row of column names come before the first record, which is JSON or has a number in it.
        if line.lstrip().startswith(b"{") or (not line.startswith(b"#") and re.search(rb"(^|[,;|\t =])\d", line)):
            break
        header += line
    return hashlib.sha256(header + line).hexdigest()[:32], header
