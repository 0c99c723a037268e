"""Packets from capture files: those of one standard flow, given as a row of the flow table, or of a selection."""

import ipaddress
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ml.errors import InputError
from ml.flows.capture.containers import CaptureFile
from ml.flows.capture.decoding import SCTP
from ml.flows.capture.frames import Frame, dissected, write_frames
from ml.flows.capture.meter import Decoder, Meter
from ml.flows.capture.records import SECOND
from ml.flows.capture.selection import Selection, halves, time_terms
from ml.flows.table import ARP, ICMP, ICMPV6, IDENTITY, TCP, UDP

Flow = Mapping[str, Any]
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
    """Its position in the capture, from 1 as in Wireshark."""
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
    return [_dissect(frame) for frame in _frames(paths, _numbers(paths, flow, limit))]


def write_flow_packets(paths: Sequence[Path], flow: Flow, out: BinaryIO) -> int:
    """Write the flow's packets as pcapng, and return how many there are."""
    numbers = _numbers(paths, flow, None)
    write_frames(_frames(paths, numbers), out)
    return len(numbers)


def selected_frames(paths: Sequence[Path], selection: Selection) -> Iterator[Frame]:
    decoder = Decoder()
    for data, frames in _chunks(paths):
        passed, times = decoder.frames, frames["time_ns"] // 1000
        if times.max() < selection.first or times.min() > selection.last:
            decoder.frames += len(frames)
            continue
        packets = decoder.packets(data, frames)
        numbers = np.sort(packets["number"][selection.among(packets)])
        yield from _copied(data, frames, passed, numbers[numbers >= passed])


def _microseconds(time: Any) -> int:
    return pa.scalar(time, IDENTITY["time"].type).value


def _numbers(paths: Sequence[Path], flow: Flow, limit: int | None) -> np.ndarray:
    """Meter the capture again, as far as needed, to learn which frames the flow was given."""
    if any(flow.get(name) is None for name in ("time", "src_ip", "dst_ip", "protocol")):
        raise InputError("Only a flow with a time, addresses and a protocol can be found in a capture.")
    start = _microseconds(flow["time"])
    expected = (flow.get("src_packets") or 0) + (flow.get("dst_packets") or 0) or np.inf
    wanted = min(expected, np.inf if limit is None else limit)
    meter, found, count = Meter(), [np.zeros(0, np.int64)], 0
    for data, frames in _chunks(paths):
        if count >= wanted:
            break
        packets = meter.decoder.packets(data, frames)
        meter.assign(packets)
        candidates = packets[packets["flow_start"] == start]
        if len(candidates):
            found.append(candidates["number"][_has_key(candidates["key"], flow)])
            count += len(found[-1])
    return np.sort(np.concatenate(found))[: int(min(count, wanted))]


def _has_key(keys: np.ndarray, flow: Flow) -> np.ndarray:
    def at(end: str, side: str) -> np.ndarray:
        address, port = ipaddress.ip_address(flow[f"{side}_ip"]), flow.get(f"{side}_port")
        high, low = halves(address)
        same = (keys[f"{end}_high"] == high) & (keys[f"{end}_low"] == low) & (keys["version"] == address.version)
        return same if port is None or np.isnan(port) else same & (keys[f"{end}_port"] == port)

    either_way = (at("src", "src") & at("dst", "dst")) | (at("src", "dst") & at("dst", "src"))
    return either_way & (keys["protocol"] == flow["protocol"])


def _chunks(paths: Sequence[Path]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return itertools.chain.from_iterable(CaptureFile(Path(path)) for path in paths)


def _frames(paths: Sequence[Path], numbers: np.ndarray) -> Iterator[Frame]:
    passed = 0
    for data, frames in _chunks(paths):
        low, high = np.searchsorted(numbers, [passed, passed + len(frames)])
        yield from _copied(data, frames, passed, numbers[low:high])
        if high == len(numbers):
            return
        passed += len(frames)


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
