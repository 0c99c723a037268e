"""Builds the frames of synthetic conversations, which Scapy writes to a capture file.

Scapy takes about half a millisecond to build a packet, too long for a whole capture, so headers are packed directly.
"""

import socket
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random

from ml.demo.labels import FlowEndpoints
from ml.flows.table import ACK, FIN, PSH, RST, SYN, TCP, UDP

SNAP_LENGTH = 256
_SEGMENT = 1448

Turn = tuple[float, bool, int, bytes]
"""One message: the seconds to wait, whether the client sends it, its size in bytes, and its first bytes."""


def client_sends(size: int, start: bytes = b"", wait: float = 0.0) -> Turn:
    return wait, True, max(size, len(start)), start


def server_sends(size: int, start: bytes = b"", wait: float = 0.0) -> Turn:
    return wait, False, max(size, len(start)), start


class CaptureBuilder:
    """The frames so far. Times are seconds from `start`."""

    def __init__(self, random: Random, start: float) -> None:
        self.random, self._start = random, start
        self._frames: list[tuple[float, bytes, int]] = []
        self._opened: Counter[str] = Counter()
        self._openings: list[FlowEndpoints] = []

    @contextmanager
    def recording(self) -> Iterator[list[FlowEndpoints]]:
        """Yields a list of the flows opened inside the block."""
        self._openings = []
        yield self._openings
        self._openings = []

    def connect(self, at: float, client: str, server: str, port: int, turns: Sequence[Turn]) -> float:
        """A whole TCP connection. Returns when it ended."""
        opening = self._open(client, server, port)
        sequence = [self.random.getrandbits(31), self.random.getrandbits(31)]
        lag = self._lag(client, server)

        def send(from_client: bool, flags: int, size: int = 0, start: bytes = b"") -> None:
            nonlocal at
            acknowledged = sequence[not from_client] if flags & ACK else 0
            self._segment(at, opening, from_client, flags, sequence[from_client], acknowledged, size, start)
            sequence[from_client] += size + bool(flags & (SYN | FIN))
            at += 0.00002 if size == _SEGMENT else lag * self.random.uniform(0.9, 1.3)

        for from_client, flags in ((True, SYN), (False, SYN | ACK), (True, ACK)):
            send(from_client, flags)
        for wait, from_client, size, start in turns:
            at += wait
            for sent in range(0, size, _SEGMENT):
                last = size - sent <= _SEGMENT
                send(from_client, ACK | PSH * last, min(size - sent, _SEGMENT), b"" if sent else start)
                if last or sent // _SEGMENT % 8 == 7:
                    send(not from_client, ACK)
        for from_client, flags in ((True, FIN | ACK), (False, FIN | ACK), (True, ACK)):
            send(from_client, flags)
        return at

    def syn_probe(self, at: float, client: str, server: str, port: int, answer: int = 0, reset: bool = False) -> None:
        """A lone SYN, the server's answer if it gives one, and perhaps a reset from the client."""
        opening, number, lag = self._open(client, server, port), self.random.getrandbits(31), self._lag(client, server)
        self._segment(at, opening, True, SYN, number, 0)
        if answer:
            self._segment(at + lag, opening, False, answer, 0 if answer & RST else number // 2, number + 1)
        if reset:
            self._segment(at + 2 * lag, opening, True, RST, number + 1, 0)

    def ask(self, at: float, client: str, server: str, port: int, question: bytes, answer: bytes) -> None:
        """A UDP question, and its answer unless that is empty."""
        _, own, _, _ = self._open(client, server, port)
        self._packet(at, client, server, UDP, struct.pack("!4H", own, port, 8 + len(question), 0) + question)
        if answer:
            header = struct.pack("!4H", port, own, 8 + len(answer), 0)
            self._packet(at + self._lag(client, server), server, client, UDP, header + answer)

    def write(self, path: Path, until: float) -> None:
        from scapy.utils import RawPcapWriter

        with RawPcapWriter(str(path), linktype=1, snaplen=SNAP_LENGTH) as writer:
            writer.write_header(None)
            for at, frame, length in sorted(self._frames, key=lambda entry: entry[0]):
                if at <= until:
                    seconds, microseconds = divmod(round((self._start + at) * 1e6), 10**6)
                    writer.write_packet(frame, sec=seconds, usec=microseconds, caplen=len(frame), wirelen=length)

    def _open(self, client: str, server: str, port: int) -> FlowEndpoints:
        # A client never uses a port twice, so the four values name one flow.
        self._opened[client] += 1
        opening = client, 32768 + (sum(_address(client)) * 97 + self._opened[client] * 7) % 28229, server, port
        self._openings.append(opening)
        return opening

    def _lag(self, client: str, server: str) -> float:
        inside = client.startswith("10.") and server.startswith("10.")
        return self.random.uniform(0.0002, 0.0008) if inside else self.random.uniform(0.008, 0.04)

    def _segment(
        self,
        at: float,
        opening: FlowEndpoints,
        from_client: bool,
        flags: int,
        sequence: int,
        acknowledged: int,
        size: int = 0,
        start: bytes = b"",
    ) -> None:
        src, src_port, dst, dst_port = opening if from_client else opening[2:] + opening[:2]
        header = struct.pack("!HHIIBBHHH", src_port, dst_port, sequence, acknowledged, 5 << 4, flags, 64240, 0, 0)
        self._packet(at, src, dst, TCP, header + start.ljust(size, b"\0"))

    def _packet(self, at: float, src: str, dst: str, protocol: int, body: bytes) -> None:
        """Transport checksums stay zero, as they do on a host that leaves them to its network card."""
        addresses = _address(src) + _address(dst)
        front = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(body), 0, 0x4000, 64, protocol)
        checksum = -int.from_bytes(front + addresses) % 0xFFFF
        ethernet = b"\x02\0" + _address(dst) + b"\x02\0" + _address(src) + b"\x08\0"
        frame = ethernet + front + checksum.to_bytes(2) + addresses + body
        self._frames.append((at, frame[:SNAP_LENGTH], len(frame)))


@cache
def _address(text: str) -> bytes:
    return socket.inet_aton(text)
