"""Read pcap and pcapng files in bounded chunks."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ml.errors import InputError
from ml.flows.capture.decode import framing
from ml.flows.capture.decode.signatures import PCAP_VARIANTS, SECTION, SECTION_IS_BIG_ENDIAN, is_capture
from ml.flows.capture.decode.timestamps import TimestampRepair
from ml.flows.capture.records import FRAME

CHUNK_BYTES = 1 << 20
_MAX_FRAMES = 8192
_MAX_INTERFACES = 1 << 16
_USUAL_SNAP_LENGTH = 262_144
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14


class _ReopenedFile(io.RawIOBase):
    """Open only during each read, so that more files can be merged than a process may hold open."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._position)
            count = file.readinto(buffer)
        self._position += count
        return count


class CaptureFile:
    """One capture, plain or gzipped, as pairs of a buffer and the frames in it. The next pair overwrites both."""

    def __init__(self, path: Path, chunk_bytes: int = CHUNK_BYTES, *, stays_open: bool = True) -> None:
        self.path = path
        self.chunk_bytes = chunk_bytes
        self.format = ""
        self.packets = 0
        self.bytes_read = 0
        """Of the file as stored, so compressed bytes where it is gzipped."""
        self.notes: list[str] = []
        self._stays_open = stays_open
        self._interfaces = np.zeros(1, framing.INTERFACE)
        self._interface_count = 0
        self._big_endian = False
        self._pcap_settings: tuple[int, int, int, int] = (0, 0, 0, 0)
        self._timestamps = TimestampRepair()
        self._ending = ""

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with ExitStack() as stack:
            try:
                raw: io.RawIOBase = io.FileIO(self.path) if self._stays_open else _ReopenedFile(self.path)
                stored = stack.enter_context(io.BufferedReader(raw))
                zipped = stored.peek(2)[:2] == b"\x1f\x8b"
            except OSError as error:
                raise InputError(f"{self.path.name} cannot be read: {error.strerror}.") from error
            source = stack.enter_context(gzip.GzipFile(fileobj=stored)) if zipped else stored
            for chunk in self._timestamps.repaired(self._chunks(source)):
                self.bytes_read = stored.tell()
                yield chunk
        if not self.format:
            raise InputError(f"{self.path.name} should be a pcap or pcapng capture, but does not begin like one.")
        if self._ending:
            self.notes.append(f"{self.path.name} {self._ending}, after {self.packets:,} packets; those were read.")
        if self._timestamps.replaced:
            self.notes.append(
                f"{self.path.name} has no usable time for {self._timestamps.replaced:,} of its packets. "
                "Each took that of the packet before it, or the start of 1970."
            )

    def _chunks(self, source: io.BufferedIOBase) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        buffer = np.empty(2 * self.chunk_bytes, np.uint8)
        frames = np.zeros(min(self.chunk_bytes // 64 + 16, _MAX_FRAMES), FRAME)
        held = passed = 0
        while added := self._fill(source, buffer[held : held + self.chunk_bytes]):
            data, at, stop = buffer[: held + added], 0, framing.MORE_ROOM
            while stop != framing.MORE_DATA:
                count, at, stop = self._walk(data, at, frames)
                if count:
                    self.packets += count
                    yield data, frames[:count]
                if stop == framing.HEADER:
                    at, stop = self._header(data, at)
                if stop == framing.DAMAGE:
                    self._ending = f"has a record of impossible length at byte {passed + at:,}"
                    return
            held, passed = len(data) - at, passed + at
            if at:
                buffer[:held] = data[at:]
            if held + self.chunk_bytes > len(buffer):
                buffer = np.concatenate([buffer, buffer])
        if held or self._ending:
            self._ending = f"{self._ending or 'is cut off'} at byte {passed + held:,}"

    def _fill(self, source: io.BufferedIOBase, free_space: np.ndarray) -> int:
        """Fill the buffer. If a gzip stream is damaged, keep what it gave before the damage."""
        filled = 0
        try:
            while (
                not self._ending and filled < len(free_space) and (added := source.readinto1(free_space[filled:].data))
            ):
                filled += added
        except EOFError:
            self._ending = "is cut off"
        except (OSError, zlib.error):
            self._ending = "cannot be read further"
        return filled

    def _walk(self, data: np.ndarray, at: int, frames: np.ndarray) -> tuple[int, int, int]:
        if self.format == "pcapng":
            return framing.walk_pcapng(data, at, frames, self._big_endian, self._interfaces[: self._interface_count])
        if self._pcap_settings[0]:
            return framing.walk_pcap(data, at, frames, self._big_endian, *self._pcap_settings)
        return 0, at, framing.HEADER

    def _header(self, data: np.ndarray, at: int) -> tuple[int, int]:
        """Parse the file, section or interface header at `at`. Return the next position and a `framing` status."""
        head = data[at : at + 24].tobytes()
        if len(head) < 12:
            return at, framing.MORE_DATA
        if head[:4] in PCAP_VARIANTS:
            self.format = "pcap"
            if len(head) < 24:
                return at, framing.MORE_DATA
            self._big_endian, tick_ns, record_header = PCAP_VARIANTS[head[:4]]
            snap_length, link = self._unpack("II", head, 16)
            largest = min(max(snap_length, _USUAL_SNAP_LENGTH), framing.LARGEST_BLOCK)
            self._pcap_settings = (tick_ns, record_header, link & 0xFFFF, largest)
            return at + 24, framing.MORE_ROOM
        if is_capture(head):
            self.format, self._big_endian, self._interface_count = "pcapng", SECTION_IS_BIG_ENDIAN[head[8:12]], 0
        elif self.format != "pcapng" or head[:4] == SECTION:
            return at, framing.DAMAGE
        (size,) = self._unpack("I", head, 4)
        if not 20 <= size <= framing.LARGEST_BLOCK:
            return at, framing.DAMAGE
        if at + size > len(data):
            return at, framing.MORE_DATA
        if head[:4] != SECTION and self._interface_count < _MAX_INTERFACES:
            self._add_interface(data[at + 8 : at + size - 4].tobytes())
        return at + size, framing.MORE_ROOM

    def _add_interface(self, body: bytes) -> None:
        link, _, snap_length = self._unpack("HHI", body, 0)
        ticks, offset, at = 1_000_000, 0, 8
        while at + 4 <= len(body):
            code, size = self._unpack("HH", body, at)
            value = body[at + 4 : at + 4 + size]
            if code == _RESOLUTION_OPTION and len(value) == 1:
                ticks = min((2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F), 1 << 63)
            elif code == _OFFSET_OPTION and len(value) == 8:
                (offset,) = self._unpack("q", value, 0)
            at += 4 + size + -size % 4
        if self._interface_count == len(self._interfaces):
            self._interfaces = np.tile(self._interfaces, 2)
        self._interfaces[self._interface_count] = (link, snap_length, ticks, offset)
        self._interface_count += 1

    def _unpack(self, fields: str, source: bytes, at: int) -> tuple[int, ...]:
        return struct.unpack_from((">" if self._big_endian else "<") + fields, source, at)
