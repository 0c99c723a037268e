"""Runs the parsers over captures, and over conversations that tests write."""

import struct
from socket import inet_aton

import pyarrow as pa

from ml.flows.capture.file_stream import CaptureStream
from tests.capture.traffic import CLIENT, SERVER, pcap, timed

SYN, ACK, FIN = 2, 16, 1
CLIENT_PORT = 40000


def event_table(path, **options):
    stream = CaptureStream([path], events=True, **options)
    table = pa.concat_tables([*(stream.take_events() for _ in stream), stream.take_events()])
    table.validate(full=True)
    assert sum(stream.receipt.events.values()) == table.num_rows
    return table


def events_of(path, **options):
    """A capture's events in order of time, without their null columns."""
    rows = event_table(path, **options).sort_by("time").to_pylist()
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def frame(from_client, protocol, body):
    addresses = inet_aton(CLIENT) + inet_aton(SERVER) if from_client else inet_aton(SERVER) + inet_aton(CLIENT)
    return bytes(12) + struct.pack("!HBxH4xBBxx", 0x0800, 0x45, 20 + len(body), 64, protocol) + addresses + body


def datagram(from_client, data, port, client_port=CLIENT_PORT):
    ports = (client_port, port) if from_client else (port, client_port)
    return frame(from_client, 17, struct.pack("!HHHxx", *ports, 8 + len(data)) + data)


def segments(turns, port=4444, size=1460, client_port=CLIENT_PORT, first_sequence=1000):
    """The frames of a connection: two that open it, each turn's bytes in segments of this size, and two that end it."""
    sent = {True: first_sequence, False: 2**32 - 40}

    def segment(from_client, flags, data=b""):
        ports = (client_port, port) if from_client else (port, client_port)
        numbers = (sent[from_client] % 2**32, sent[not from_client] % 2**32)
        sent[from_client] += len(data) + bool(flags & SYN)
        return frame(from_client, 6, struct.pack("!HHIIBBH4x", *ports, *numbers, 0x50, flags, 8192) + data)

    frames = [segment(True, SYN), segment(False, SYN | ACK)]
    for from_client, data in turns:
        frames += [segment(from_client, ACK, data[at : at + size]) for at in range(0, len(data), size)]
    return [*frames, segment(True, FIN | ACK), segment(False, FIN | ACK)]


def events_in(folder, frames, snap=65535, gap=0.01, **options):
    path = folder / "frames.pcap"
    path.write_bytes(pcap(timed(frames, gap=gap), snap=snap))
    return events_of(path, **options)


def conversation(folder, turns, transport="tcp", port=4444, size=1460):
    """The events of one flow, given as pairs of whether the client speaks and what is said."""
    if transport == "tcp":
        return events_in(folder, segments(turns, port, size))
    return events_in(folder, [datagram(from_client, data, port) for from_client, data in turns])


def columns(events, *names):
    return [tuple(event.get(name) for name in names) for event in events]
