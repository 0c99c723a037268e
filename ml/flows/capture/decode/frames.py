"""Frames that have been copied out of a capture: packed for storing, written as pcapng, or dissected."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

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
    from scapy.contrib.tzsp import TZSP, TZSP_PORT_DEFAULT
    from scapy.layers.inet import UDP
    from scapy.packet import Raw, bind_bottom_up

    from ml.flows.capture.decode import link_layers

    if not any(layer is TZSP for _, layer in UDP.payload_guess):
        bind_bottom_up(UDP, TZSP, dport=TZSP_PORT_DEFAULT)
    if frame.link in (link_layers.ETHERNET_LINK, link_layers.NFLOG_LINK, link_layers.PFLOG_LINK):
        # Scapy misreads firewalls' headers and pktmon's mislabelled frames, so it is given what follows them.
        data, end = np.frombuffer(frame.data, np.uint8), len(frame.data)
        kind, at = link_layers.link_layer(data, 0, end, frame.link, frame.length)
        if kind != link_layers.ETHERNET:
            kind, at = link_layers.network_layer(data, at, end, kind)
            return conf.l3types.num2layer.get(kind, Raw)(frame.data[at:])
    return conf.l2types.num2layer.get(frame.link, Raw)(frame.data)


def _block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)
