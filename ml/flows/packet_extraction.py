"""Packets from capture files: those of standard flows, given as rows of the flow table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.capture.decode.decoder import SCTP
from ml.flows.capture.decode.frames import Frame, dissected, write_frames
from ml.flows.capture.decode.merged_files import MergedFiles
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.capture.meter.flow_meter import Meter
from ml.flows.capture.packet_matching import FlowSet
from ml.flows.capture.packet_selection import time_terms
from ml.flows.capture.records import SECOND
from ml.flows.readers.captures import open_captures
from ml.flows.table import ARP, COMMON, ICMP, ICMPV6, IDENTITY, TCP, UDP

Flow = Mapping[str, Any]
COUNTS = ("src_packets", "dst_packets")
_TRANSPORTS = {TCP: "tcp", UDP: "udp", SCTP: "sctp"}
_ICMP_NAMES = {ICMP: "icmp", ICMPV6: "icmpv6"}
_LONGEST_FIELD = 2000


@dataclass(frozen=True)
class Layer:
    name: str
    fields: dict[str, str]


@dataclass(frozen=True)
class DecodedPacket:
    number: int
    """Its position in the capture, from 1 as in Wireshark. Several files are numbered as merged."""
    time: datetime
    length: int
    summary: str
    layers: list[Layer]


def wireshark_filter(flow: Flow) -> str:
    """A display filter for the flow's hosts, ports and, where it has them, times."""
    protocol, hosts = flow.get("protocol"), [flow.get("src_ip"), flow.get("dst_ip")]
    family = "ipv6" if ":" in f"{hosts[0]}{hosts[1]}" else "ip"
    ends = [f"{family}.src == {{}}", f"{family}.dst == {{}}"]
    if protocol == ARP:
        ends = ["arp.src.proto_ipv4 == {}", "arp.dst.proto_ipv4 == {}"]
    ports: list[Any] = [flow.get("src_port"), flow.get("dst_port")]
    transport = _TRANSPORTS.get(protocol or 0)
    ways = []
    for order in ((0, 1), (1, 0)):
        terms = [end.format(hosts[side]) for end, side in zip(ends, order, strict=True) if hosts[side]]
        if transport and None not in ports:
            terms += [f"{transport}.srcport == {ports[order[0]]:.0f}", f"{transport}.dstport == {ports[order[1]]:.0f}"]
        elif protocol in _ICMP_NAMES and None not in ports:
            terms.append(f"{_ICMP_NAMES[protocol]}.type == {ports[order[0]]:.0f}")
        ways.append(" && ".join(terms))
    parts = [f"(({ways[0]}) || ({ways[1]}))"] if ways[0] else []
    if transport or protocol in _ICMP_NAMES:
        # An ICMP error quotes the headers of the packet that caused it.
        parts.append(f"{transport} && !icmp && !icmpv6" if transport else _ICMP_NAMES[protocol or 0])
    elif protocol is not None and protocol != ARP:
        parts.append(f"{'ip.proto' if family == 'ip' else 'ipv6.nxt'} == {protocol}")
    if flow.get("time") is not None and (start := _microseconds(flow["time"])):
        parts += time_terms(start, start + round((flow.get("duration") or 0) * SECOND))
    return " && ".join(parts)


def flow_packets(paths: Sequence[Path], flow: Flow, limit: int) -> list[DecodedPacket]:
    """The flow's first packets, as Scapy decodes them."""
    return [_dissect(frame) for frame in frames_of(paths, _as_table(flow), limit)]


def write_flow_packets(paths: Sequence[Path], flow: Flow, out: BinaryIO) -> int:
    """Write the flow's packets as pcapng, and return how many there are."""
    return write_frames(frames_of(paths, _as_table(flow)), out)


def count_packets(flows: pa.Table) -> int:
    return sum(pc.sum(flows[name]).as_py() or 0 for name in COUNTS if name in flows.column_names)


def frames_of(paths: Sequence[Path], flows: pa.Table, limit: int | None = None) -> Iterator[Frame]:
    """The frames that the meter counted in these flows, in the capture's order."""
    if not flows.num_rows:
        return
    # Captures from an archive stay unpacked for as long as the stream lives.
    stream = open_captures(paths)
    assert isinstance(stream, CaptureStream)
    total, passed = count_packets(flows), 0
    numbers = _numbers(stream.paths, FlowSet(flows), total, limit or total)
    for data, frames in MergedFiles(stream.paths):
        low, high = np.searchsorted(numbers, [passed, passed + len(frames)])
        yield from _copied(data, frames, passed, numbers[low:high])
        if high == len(numbers):
            return
        passed += len(frames)


def _microseconds(time: Any) -> int:
    return pa.scalar(time, IDENTITY["time"].type).value


def _as_table(flow: Flow) -> pa.Table:
    if any(flow.get(name) is None for name in ("time", "duration", "src_ip", "dst_ip", "protocol")):
        raise InputError("Only a flow with a time, addresses and a protocol can be found in a capture.")
    names = (*FlowSet.COLUMNS, *COUNTS)
    return pa.table({name: pa.array([flow.get(name)], COMMON[name].type, from_pandas=True) for name in names})


def _numbers(paths: Sequence[Path], flows: FlowSet, total: int, limit: int) -> np.ndarray:
    """Meter the capture again, as far as needed, to learn which frames hold the flows' `total` packets."""
    meter, found, count = Meter(), [np.zeros(0, np.int64)], 0
    for data, frames in MergedFiles(paths):
        packets = meter.decoder.packets(data, frames)
        meter.assign(packets)
        own = packets.take(flows.metered(packets))
        found.append(own["number"].copy())
        count, total = count + len(own), total - int(own["wire_packets"].sum())
        if count >= limit or total <= 0:
            break
    return np.sort(np.concatenate(found))[:limit]


def _copied(data: np.ndarray, frames: np.ndarray, passed: int, numbers: np.ndarray) -> Iterator[Frame]:
    for number in numbers.tolist():
        time_ns, start, captured, length, link = frames[number - passed].tolist()
        yield Frame(number + 1, time_ns, max(length, captured), link, data[start : start + captured].tobytes())


def _dissect(frame: Frame) -> DecodedPacket:
    from scapy.packet import Raw

    def describe(packet: Any) -> tuple[str, list[Layer]]:
        return packet.summary(), [
            Layer(layer.name, {field.name: text(layer, field) for field in layer.fields_desc if shown(layer, field)})
            for layer in packet.iterpayloads()
        ]

    def shown(layer: Any, field: Any) -> bool:
        return layer.fields.get(field.name) is not None

    def text(layer: Any, field: Any) -> str:
        value = str(field.i2repr(layer, layer.getfieldval(field.name)))
        return value if len(value) <= _LONGEST_FIELD else value[:_LONGEST_FIELD] + "…"

    try:
        summary, layers = describe(dissected(frame))
    except Exception:  # Scapy's dissectors raise errors of many kinds on malformed packets.
        summary, layers = describe(Raw(frame.data))
    time = pa.scalar(frame.time_ns // 1000, IDENTITY["time"].type).as_py()
    return DecodedPacket(frame.number, time, frame.length, summary, layers)
