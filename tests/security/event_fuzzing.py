"""Feeds spoiled conversations to the event parsers. Any exception or unprintable text is a fault.

A run guided by coverage needs Atheris, which Flowglass itself does not use:
`NUMBA_BOUNDSCHECK=1 .venv/bin/python -m tests.security.event_fuzzing FOLDER -max_total_time=600`. Atheris cannot see
into kernels, but one that reads past a buffer raises. FOLDER keeps the inputs that reached new code.
"""

import functools
import gzip
import inspect
import itertools
import struct
import sys
from pathlib import Path

_TURN = struct.Struct("<BH")
_FROM_CLIENT, _MISSED, _CUT, _EARLY, _PAUSE = 1, 2, 4, 8, 16
_STARTS = itertools.count(0, 10**13)
_FLOWS = (("tcp", 4444), ("udp", 53), ("udp", 137), ("udp", 5353), ("udp", 67), ("icmp", 0), ("arp", 0), ("quic", 443))


def encoded(flow, turns):
    """An input is the flow's place in `_FLOWS`, then for each packet some flags, a length and the payload."""
    return bytes([flow]) + b"".join(_TURN.pack(flags, len(data)) + data for flags, data in turns)


def seeds():
    from tests.events import messages as made
    from tests.events import windows_messages as windows

    asked, hello = made.question(b"www.example.org"), made.client_hello(padding=9)
    given = made.answer(asked, (5, b"\x01a\xc0\x10"), (1, bytes(4)), (28, bytes(16)), (33, bytes(7)), (32, bytes(6)))
    flight = made.record(made.server_hello() + made.certificates(made.certificate()))
    packed = made.chunked(gzip.compress(made.EXECUTABLE), 200, b"Content-Encoding: gzip\r\n")
    connect = [(1, b"CONNECT a:1 HTTP/1.1\r\nAuthorization: x\r\n\r\n"), (0, made.response())]
    return [
        *(encoded(flow, [(1, asked), (0, given), (_PAUSE, given)]) for flow in (1, 2, 3)),
        encoded(0, [(1, made.sized(asked)), (0, made.sized(given))]),
        encoded(0, [*connect, (1, made.record(hello)), (0, flight[:99]), (_EARLY, flight[99:])]),
        encoded(0, [(1, made.get(b"http://a/?b=c") * 2), (0, packed), (0, made.response(b"<html>"))]),
        encoded(5, [(1, b"\x08" + bytes(40)), (0, bytes(41))]),
        encoded(6, [(1, b"\0\x01\x08\0\x06\x04\0\x01" + bytes(range(20)))]),
        encoded(7, [(1, b"\x02\0\0\0\0" + made.crypto_frame(hello, 50, 999)), (1, made.crypto_frame(hello, 0, 50))]),
        *(encoded(0, [(side, data[:8000]) for side, data in turns]) for turns in windows.STREAMS.values()),
        encoded(1, windows.kerberos_turns()),
        encoded(4, windows.DHCP),
        encoded(5, [(1, windows.ADVERTISEMENT)]),
    ]


def read_conversation(data):
    """Return the events of one input."""
    import numpy as np

    from ml.events.table import LONGEST_TEXT
    from ml.flows.capture.decode.decoder import Decoder
    from ml.flows.capture.records import FRAME

    packets = _packets(data)
    frames, start, time = np.zeros(len(packets), FRAME), 0, next(_STARTS)
    for frame, (flags, packet) in zip(frames, packets, strict=True):
        time += 130 * 10**9 if flags & _PAUSE else 10**8
        frame["time_ns"], frame["start"], frame["length"], frame["link"] = time, start, len(packet), 1
        frame["captured"] = min(len(packet), 96) if flags & _CUT else len(packet)
        start += len(packet)
    buffer, extractor = np.frombuffer(bytearray().join(packet for _, packet in packets), np.uint8), _extractor()
    extractor.read(extractor.selector.select(buffer, frames, Decoder().packets(buffer, frames), 0))
    extractor.finish()
    table = extractor.take()
    table.validate(full=True)
    events = table.drop_columns(["time", "certificate_from", "certificate_until"]).to_pylist()
    for event in events:
        texts = [value for value in (*event.values(), *(event["answers"] or ())) if isinstance(value, str)]
        assert all(text.isprintable() and len(text) <= LONGEST_TEXT for text in texts), ascii(event)
    return events


@functools.cache
def _extractor():
    """Making its tables takes longer than reading an input, so inputs share one, and lie hours apart."""
    from ml.flows.capture.payloads.extractor import EventExtractor

    return EventExtractor()


def _packets(data):
    from tests.events import messages, reading

    (transport, port), turns, at = _FLOWS[data[0] % len(_FLOWS) if data else 0], [], 1
    while at + _TURN.size < len(data) and len(turns) < 40:
        flags, size = _TURN.unpack_from(data, at)
        at += _TURN.size + (size % 8192 or 1)
        turns.append((flags, data[at - (size % 8192 or 1) : at]))
    said = [(bool(flags & _FROM_CLIENT), payload) for flags, payload in turns]
    if transport == "tcp":
        frames = reading.segments(said, port, size=8192)[2:-2]
    elif transport == "icmp":
        frames = [reading.frame(from_client, 1, payload) for from_client, payload in said]
    elif transport == "arp":
        frames = [bytes(12) + b"\x08\x06" + payload for _, payload in said]
    else:
        # No mutation of an Initial packet would decrypt, so its frames are mutated and then encrypted.
        sealed = messages.quic_initial if transport == "quic" else bytes
        frames = [reading.datagram(from_client, sealed(payload), port) for from_client, payload in said]
    packets = []
    for (flags, _), frame in zip(turns, frames, strict=True):
        if not flags & _MISSED:
            packets.insert(len(packets) - bool(flags & _EARLY), (flags, frame))
    return packets


def _reference_seeds():
    """The start of some of each reference capture's TCP connections, so that every parser has real messages."""
    from scapy.layers.inet import TCP
    from scapy.utils import PcapReader

    from tests.conftest import REFERENCE

    for path in sorted(REFERENCE.glob("field/**/*.pcap*")):
        if path.stat().st_size < 100_000:
            flows = {}
            with PcapReader(str(path)) as packets:
                for segment in (packet[TCP] for packet in packets if TCP in packet and packet[TCP].payload):
                    ports = (segment.sport, segment.dport)
                    flows.setdefault(frozenset(ports), []).append((ports[0] > ports[1], bytes(segment.payload)))
            yield from (encoded(0, turns[:24]) for turns in list(flows.values())[:3])


def _guided_run(folder):
    import atheris

    # Numba cannot compile instrumented code, so the modules that have kernels are imported without.
    import ml.events.file_types
    import ml.events.tls_hello

    with atheris.instrument_imports(include=["ml"]):
        import ml.events.registry  # noqa: F401
    from ml.flows.capture.payloads.python_parsers import _Flow

    for method in filter(inspect.isfunction, vars(_Flow).values()):
        atheris.instrument_func(method)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate([*seeds(), *_reference_seeds()]):
        (folder / f"seed-{number}").write_bytes(seed)
    atheris.Setup([*sys.argv, f"-artifact_prefix={folder}/"], read_conversation)
    atheris.Fuzz()


if __name__ == "__main__":
    _guided_run(Path(sys.argv[1]))
