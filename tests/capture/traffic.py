"""Packets and capture files for the meter's tests."""

import struct

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

START = 1_700_000_000
CLIENT, SERVER = "192.0.2.1", "198.51.100.7"
ETHER = Ether(src="02:00:00:00:00:0a", dst="02:00:00:00:00:0b")


def up(flags, size=0, port=40000, service=80, **fields):
    return ETHER / IP(src=CLIENT, dst=SERVER) / TCP(sport=port, dport=service, flags=flags, **fields) / bytes(size)


def down(flags, size=0, port=40000, service=80, **fields):
    return ETHER / IP(src=SERVER, dst=CLIENT) / TCP(sport=service, dport=port, flags=flags, **fields) / bytes(size)


def datagram(size=10, port=40000, service=9999):
    return ETHER / IP(src=CLIENT, dst=SERVER) / UDP(sport=port, dport=service) / bytes(size)


def connection(port=40000):
    """Eight packets: the client sends five and 100 bytes, the server three and 300 bytes."""
    steps = [(up, "S", 0), (down, "SA", 0), (up, "A", 0), (up, "PA", 100), (down, "PA", 300)]
    return [way(flags, size, port) for way, flags, size in [*steps, (up, "FA", 0), (down, "FA", 0), (up, "A", 0)]]


def nflog(packet, order="<"):
    """As Linux logs an IPv4 packet: a packet header, a prefix that needs padding, and the packet."""
    attributes = [(1, b"\x08\x00\x01\x00"), (10, b"drop\0"), (9, bytes(packet))]
    parts = (struct.pack(f"{order}HH", len(value) + 4, kind) + value for kind, value in attributes)
    return b"\x02\x00\x00\x05" + b"".join(part + bytes(-len(part) % 4) for part in parts)


def timed(frames, start=0.0, gap=0.01):
    return [(start + index * gap, frame) for index, frame in enumerate(frames)]


def pcap(packets, link=1, order="<", nanoseconds=False, snap=65535):
    ticks = 10**9 if nanoseconds else 10**6
    parts = [struct.pack(f"{order}IHHiIII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 0, 0, snap, link)]
    for time, frame in packets:
        data, stamp = bytes(frame), divmod(START * ticks + round(time * ticks), ticks)
        parts += [struct.pack(f"{order}4I", *stamp, len(data[:snap]), len(data)), data[:snap]]
    return b"".join(parts)


def pcapng(packets, order="<", resolution=6, offset=0):
    """One section, whose packets are on the second of two interfaces."""

    def block(kind, fields, *values, data=b""):
        body = struct.pack(order + fields, *values) + data + bytes(-len(data) % 4)
        size = struct.pack(f"{order}I", len(body) + 12)
        return struct.pack(f"{order}I", kind) + size + body + size

    ticks = 2 ** (resolution & 0x7F) if resolution & 0x80 else 10**resolution
    parts = [
        block(0x0A0D0D0A, "IHHq", 0x1A2B3C4D, 1, 0, -1),
        block(1, "HHI", 147, 0, 0),
        block(0xBAD, "I", 7),
        block(1, "HHIHHB3xHHq", 1, 0, 0, 9, 1, resolution, 14, 8, offset),
    ]
    for time, frame in packets:
        data, stamp = bytes(frame), divmod((START - offset) * ticks + round(time * ticks), 1 << 32)
        parts.append(block(6, "5I", 1, *stamp, len(data), len(data), data=data))
    return b"".join(parts)


def pick(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def counts(rows):
    return pick(rows, "src_packets", "dst_packets", "end_reason")
