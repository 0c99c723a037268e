"""The names that packets ask for: in DNS questions, TLS hellos and HTTP requests."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ml.flows.capture.decode.frames import Frame, dissected

MAX_DISSECTED = 1_000
LONGEST_NAME = 300
_LONGEST_HELLO = 1 << 14
_HELLO = re.compile(rb"\x16\x03[\x00-\x04]..\x01", re.DOTALL)
_REQUEST = re.compile(rb"[A-Z]{3,10} \S+ HTTP/1\.[01]\r\n")
# Dissecting takes a millisecond, and a scan's or a flood's packets are too short to hold a name.
_SHORTEST_NAMED = 45


@dataclass(frozen=True)
class RequestedName:
    protocol: str
    """DNS, TLS or HTTP."""
    text: str
    """As it was sent, with every byte that is not printable ASCII written as an escape."""
    packets: int


def names_in(frames: Iterable[Frame]) -> list[RequestedName]:
    """The most frequent first. TLS and HTTP are recognised on any port."""
    found: Counter[tuple[str, bytes]] = Counter()
    hellos: dict[tuple[int, int, int], bytes] = {}
    long_enough = [frame for frame in frames if len(frame.data) >= _SHORTEST_NAMED]
    # If there are too many, prefer those that look like the start of a request.
    if len(long_enough) > MAX_DISSECTED:
        long_enough.sort(key=lambda frame: (not _may_open(frame.data), len(frame.data) < 75))
    for frame in long_enough[:MAX_DISSECTED]:
        with suppress(Exception):
            found.update(set(_names(dissected(frame), hellos)))
    return [RequestedName(protocol, _text(name), count) for (protocol, name), count in found.most_common() if name]


def _may_open(data: bytes) -> bool:
    return b" HTTP/1." in data or bool(_HELLO.search(data))


def _names(packet: Any, hellos: dict[tuple[int, int, int], bytes]) -> Iterator[tuple[str, bytes]]:
    from scapy.layers.dns import DNS
    from scapy.layers.http import HTTPRequest
    from scapy.layers.inet import TCP, UDP
    from scapy.layers.tls.handshake import TLSClientHello
    from scapy.packet import Padding

    transport = [layer for layer in packet.iterpayloads() if type(layer) in (TCP, UDP)][-1]
    if DNS in transport:
        yield from (("DNS", question.qname.removesuffix(b".")) for question in transport[DNS].qd)
        return
    if not isinstance(transport, TCP):
        return
    payload = transport.original[4 * transport.dataofs :].removesuffix(bytes(transport.getlayer(Padding) or b""))
    if _REQUEST.match(payload):
        request = HTTPRequest(payload)
        yield "HTTP", (request.Host or b"") + request.Path if request.Path.startswith(b"/") else request.Path
        return
    # A hello with post-quantum keys takes two packets, and the name may be in either.
    hello = hellos.pop((transport.sport, transport.dport, transport.seq), b"") + payload
    if not _HELLO.match(hello):
        return
    if len(hello) < 5 + int.from_bytes(hello[3:5]) < _LONGEST_HELLO:
        hellos[transport.sport, transport.dport, (transport.seq + len(payload)) % 2**32] = hello
        return
    for extension in TLSClientHello(hello[5:]).ext or ():
        yield from (("TLS", server.servername) for server in getattr(extension, "servernames", ()))


def _text(name: bytes) -> str:
    text = name[:LONGEST_NAME].decode("latin-1").encode("unicode_escape").decode()
    return text + "…" * (len(name) > LONGEST_NAME)
