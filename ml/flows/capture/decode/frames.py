"""Frames that have been copied out of a capture: packed for storing, written as pcapng, or dissected."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

_PACKED = struct.Struct("<qqqiI")
_SECTION_BLOCK, _INTERFACE_BLOCK, _PACKET_BLOCK = 0x0A0D0D0A, 1, 6


class Frame(NamedTuple):
    number: int
    """Its position in the capture, from 1 as in Wireshark."""
    time_ns: int
    length: int
    """On the wire."""
    link: int
    data: bytes


def pack(frames: Iterable[Frame]) -> bytes:
    return b"".join(_PACKED.pack(*frame[:4], len(frame.data)) + frame.data for frame in frames)


def unpack(packed: bytes) -> Iterator[Frame]:
    at = 0
    while at < len(packed):
        number, time_ns, length, link, captured = _PACKED.unpack_from(packed, at)
        at += _PACKED.size + captured
        yield Frame(number, time_ns, length, link, packed[at - captured : at])


def write_frames(frames: Iterable[Frame], out: BinaryIO) -> int:
    """Write pcapng, which can mix link types, and return how many frames there were."""
    out.write(_block(_SECTION_BLOCK, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)))
    links: dict[int, int] = {}
    written = 0
    for frame in frames:
        if frame.link not in links:
            links[frame.link] = len(links)
            nanoseconds = struct.pack("<HHB3xI", 9, 1, 9, 0)
            out.write(_block(_INTERFACE_BLOCK, struct.pack("<HHI", frame.link, 0, 0) + nanoseconds))
        header = struct.pack("<5I", links[frame.link], *divmod(frame.time_ns, 1 << 32), len(frame.data), frame.length)
        out.write(_block(_PACKET_BLOCK, header + frame.data))
        written += 1
    return written


def dissected(frame: Frame) -> Any:
    """A Scapy packet. Its dissectors raise errors of many kinds on malformed packets."""
    import scapy.contrib.erspan
    import scapy.contrib.geneve
    import scapy.contrib.mpls
    import scapy.layers.all  # noqa: F401  (each module registers its layers)
    from scapy.config import conf
    from scapy.packet import Raw

    return conf.l2types.num2layer.get(frame.link, Raw)(frame.data)


def _block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)
