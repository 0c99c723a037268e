"""Seeded synthetic traffic, built with NumPy because Scapy would take an hour over twenty million packets."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ml.flows.table import ACK, FIN, PSH, SYN, TCP, UDP

MIXES = {
    "site": "TCP connections of heavy-tailed length, and DNS lookups",
    "short": "TCP connections of ten packets",
    "flood": "spoofed SYNs, one flow each",
}
_SLAB_PACKETS, _SLAB_SECONDS, _START = 100_000, 10, 1_700_000_000
_RECORD_HEADER = 16
_RECORD = np.dtype(
    [
        *((name, "<u4") for name in ("seconds", "microseconds", "captured", "length")),
        ("macs", "V12"),
        *((name, ">u2") for name in ("ether_type", "version", "ip_length", "id", "fragment")),
        ("ttl", "u1"),
        ("protocol", "u1"),
        ("checksum", ">u2"),
        ("src", ">u4"),
        ("dst", ">u4"),
        ("src_port", ">u2"),
        ("dst_port", ">u2"),
        ("udp_length", ">u2"),  # For TCP, the first half of the sequence number.
        ("sequence", "V6"),
        ("offset", "u1"),
        ("flags", "u1"),
        ("window", ">u2"),
        ("rest", "V4"),
    ]
)


def write_capture(path: Path, mix: str, packets: int, snap_length: int = 65535) -> None:
    """A pcap file of this many packets, rounded up to 100,000, at 10,000 a second."""
    with path.open("wb") as file:
        file.write(np.array([0xA1B2C3D4, 0x00040002, 0, 0, snap_length, 1], "<u4").tobytes())
        for records in _slabs(mix, packets):
            records["captured"] = np.minimum(records["length"], snap_length)
            sizes = records["captured"].astype(np.int64) + _RECORD_HEADER
            data = np.zeros(sizes.sum(), np.uint8)
            data[(np.cumsum(sizes) - sizes)[:, None] + np.arange(_RECORD.itemsize)] = _octets(records)
            file.write(data.data)


def _octets(records: np.ndarray) -> np.ndarray:
    return records.view(np.uint8).reshape(len(records), -1)


def _slabs(mix: str, packets: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for slab in range(-(-packets // _SLAB_PACKETS)):
        lengths = np.full(_SLAB_PACKETS, 10 if mix == "short" else 1)
        if mix == "site":
            connections = 8 + np.minimum(random.lognormal(2, 1.3, _SLAB_PACKETS), 2000).astype(int)
            lengths = np.where(random.random(_SLAB_PACKETS) < 0.3, 2, connections)
        flow = np.repeat(np.arange(_SLAB_PACKETS), lengths)[:_SLAB_PACKETS]
        yield _records(random, flow, lengths[flow], _START + slab * _SLAB_SECONDS)


def _records(random: np.random.Generator, flow: np.ndarray, length: np.ndarray, start: int) -> np.ndarray:
    def per_flow(low: int, high: int) -> np.ndarray:
        return random.integers(low, high, flow[-1] + 1)[flow]

    place = np.arange(len(flow)) - np.searchsorted(flow, flow)
    left, udp = length - place, length == 2
    talking = (place > 2) & (left > 3)
    from_server = np.where(talking, random.random(len(flow)) < 0.6, (place == 1) | ((left == 2) & ~udp))
    payload = np.where(talking, random.choice([0, 0, 120, 500, 1448, 1448], len(flow)), 60 * udp)
    client = np.where(length == 1, per_flow(0x0B000000, 0x7F000000), per_flow(0x0A000000, 0x0A001000))
    server, client_port = per_flow(0xC6120000, 0xC6120400), per_flow(32768, 61000)
    service = np.where(udp, 53, 443)
    time = per_flow(0, 5_000_000) + (place + random.random(len(flow))) * per_flow(10_000, 5_000_000) // length

    records = np.zeros(len(flow), _RECORD)
    records["seconds"], records["microseconds"] = start + time // 1_000_000, time % 1_000_000
    records["ether_type"], records["version"], records["ttl"] = 0x0800, 0x4500, 64
    records["id"] = place + 1  # Without it, a flow's packets of one size would be duplicates.
    records["ip_length"] = payload + np.where(udp, 28, 40)
    records["length"] = records["ip_length"] + 14
    records["protocol"], records["udp_length"] = np.where(udp, UDP, TCP), (payload + 8) * udp
    for near, far, clients, servers in (("src", "dst", client, server), ("src_port", "dst_port", client_port, service)):
        records[near], records[far] = np.where(from_server, servers, clients), np.where(from_server, clients, servers)
    stages = [place == 0, place == 1, (left == 3) | (left == 2), payload > 0]
    records["flags"] = np.select(stages, [SYN, SYN | ACK, FIN | ACK, PSH | ACK], ACK)
    records["offset"], records["window"] = 0x50, per_flow(1000, 65536)
    return records[np.argsort(time, kind="stable")]
