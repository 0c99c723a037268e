"""Find the frames in a buffer of pcap records or pcapng blocks.

Each function stops at the first thing that it cannot parse, and returns the frame count, the position and a status.
"""

import numpy as np

from ml.flows.capture.records import UNKNOWN_LINK, UNTIMED, layout
from ml.runtime.byte_buffers import word
from ml.runtime.jit import Record, int64, kernel, step

MORE_DATA, MORE_ROOM, HEADER, DAMAGE = range(4)
LARGEST_BLOCK = 1 << 24
NANOSECONDS = 1_000_000_000
LAST_SECOND = 9_000_000_000  # Nanoseconds since 1970 fit in 64 bits until shortly after this.

SECTION_BLOCK, INTERFACE_BLOCK, OLD_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, PACKET_BLOCK = 0x0A0D0D0A, 1, 2, 3, 6
INTERFACE = layout(link="i8", snap_length="i8", ticks="u8", offset="i8")


@kernel
def walk_pcap(
    data: np.ndarray, at: int, frames: np.ndarray, big: bool, tick_ns: int, header: int, link: int, largest: int
) -> tuple[int, int, int]:
    for count in range(len(frames)):
        if at + header > len(data):
            return count, at, MORE_DATA
        seconds, captured, length = word(data, at, big), word(data, at + 8, big), word(data, at + 12, big)
        if captured == 0 and length == 0:
            if seconds == 0:  # A file that was allocated and never filled.
                return count, at, DAMAGE
            if seconds >> 16 == 0xA1B2 or seconds & 0xFFFF == 0xB2A1:  # Another file's header, in either order.
                return count, at, HEADER
        if captured > largest:
            return count, at, DAMAGE
        if at + header + captured > len(data):
            return count, at, MORE_DATA
        frame = frames[count]
        frame.time_ns = seconds * NANOSECONDS + word(data, at + 4, big) * tick_ns
        frame.start, frame.captured, frame.length, frame.link = at + header, captured, length, link
        at += header + captured
    return len(frames), at, MORE_ROOM


@kernel
def walk_pcapng(
    data: np.ndarray, at: int, frames: np.ndarray, big: bool, interfaces: np.ndarray
) -> tuple[int, int, int]:
    count = 0
    while count < len(frames):
        if at + 12 > len(data):
            return count, at, MORE_DATA
        kind, size = word(data, at, big), word(data, at + 4, big)
        if kind == SECTION_BLOCK:  # Its length may be in the other byte order.
            return count, at, HEADER
        if size < 12 or size % 4 or size > LARGEST_BLOCK:
            return count, at, DAMAGE
        if at + size > len(data):
            return count, at, MORE_DATA
        if word(data, at + size - 4, big) != size:
            return count, at, DAMAGE
        if kind == INTERFACE_BLOCK:
            return count, at, HEADER
        if kind in (PACKET_BLOCK, OLD_PACKET_BLOCK, SIMPLE_PACKET_BLOCK):
            if size < (16 if kind == SIMPLE_PACKET_BLOCK else 32):
                return count, at, DAMAGE
            _packet_block(data, at, kind, size, big, interfaces, frames[count])
            count += 1
        at += size
    return count, at, MORE_ROOM


@step
def _packet_block(
    data: np.ndarray, at: int, kind: int, size: int, big: bool, interfaces: np.ndarray, frame: Record
) -> None:
    index = 0
    if kind == SIMPLE_PACKET_BLOCK:
        frame.start, frame.length = at + 12, word(data, at + 8, big)
        frame.captured = min(frame.length, size - 16)
    else:
        index = word(data, at + 8, big)
        if kind == OLD_PACKET_BLOCK:
            index = index >> 16 if big else index & 0xFFFF
        frame.start, frame.length = at + 28, word(data, at + 24, big)
        frame.captured = min(word(data, at + 20, big), size - 32)
    frame.link, frame.time_ns = UNKNOWN_LINK, UNTIMED
    if index >= len(interfaces):
        return
    interface = interfaces[index]
    frame.link = interface.link
    if kind == SIMPLE_PACKET_BLOCK:
        if interface.snap_length:
            frame.captured = min(frame.captured, interface.snap_length)
        return
    stamp = np.uint64(word(data, at + 12, big) << 32 | word(data, at + 16, big))
    seconds = int64(stamp // interface.ticks) + interface.offset
    if 0 <= seconds < LAST_SECOND:
        frame.time_ns = seconds * NANOSECONDS + int64(stamp % interface.ticks * (NANOSECONDS / interface.ticks))
