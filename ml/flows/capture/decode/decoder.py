"""Turn frames into packet records.

Lengths come from headers, never from how much was captured. A packet belongs to the innermost headers that decode,
so a tunnel whose content is unreadable still counts, as a flow between the tunnel's ends.
"""

import numpy as np

from ml.flows.capture.decode import link_layers, payload_heuristics
from ml.flows.capture.decode.duplicates import DuplicateFilter, add_fingerprint
from ml.flows.capture.decode.fragments import FragmentTracker
from ml.flows.capture.records import CLIENT, CUT_OFF, DECODED, IMPOSSIBLE, NOT_IP, PACKET, SKIP_REASONS
from ml.flows.table import ACK, ARP, ICMP, ICMPV6, RST, SYN, TCP, UDP
from ml.runtime.byte_buffers import i64, mix, u8, u16, u32
from ml.runtime.jit import Record, int64, kernel, step

SCTP = 132
_DEEPEST_TUNNEL = 8
_LARGEST_ORDINARY = 1480
_BLANK = np.zeros(1, PACKET)

# For ICMP (row 0) and ICMPv6 (row 1), the other type in each pair of request and reply, as Community ID pairs them.
_COUNTERPART = np.full((2, 256), -1)
_IS_REPLY = np.zeros((2, 256), np.bool_)
for _row, _requests, _replies in (
    (0, [8, 10, 13, 15, 17], [0, 9, 14, 16, 18]),
    (1, [128, 130, 133, 135, 139, 144], [129, 131, 134, 136, 140, 145]),
):
    _COUNTERPART[_row, _requests], _COUNTERPART[_row, _replies] = _replies, _requests
    _IS_REPLY[_row, _replies] = True


@kernel
def decode(data: np.ndarray, frames: np.ndarray, first_number: int, packets: np.ndarray, skipped: np.ndarray) -> int:
    """Fill `packets`, which needs one spare row, count the other frames in `skipped`, and return how many it holds."""
    count = 0
    for index in range(len(frames)):
        frame = frames[index]
        end = frame.start + frame.captured
        wire_end = frame.start + max(frame.length, frame.captured)
        kind, at = link_layers.link_layer(data, frame.start, end, frame.link, wire_end - frame.start)
        found, outcome = 0, NOT_IP
        for _ in range(_DEEPEST_TUNNEL):
            kind, at = link_layers.network_layer(data, at, end, kind)
            if kind < 0:
                outcome = -kind
                break
            packets[count + found] = _BLANK[0]
            packet = packets[count + found]
            outcome, at, size = _network(data, at, end, wire_end, kind, packet)
            if outcome != DECODED:
                break
            packet.transport_at = at - frame.start
            add_fingerprint(data, at, min(end, at + size), size, packet)
            if found:
                packet.carrier = packets[count].carrier or packets[count].datagram
                packets[count] = packet
            found = 1
            if packet.trailing or packet.key.protocol == TCP:
                break
            end = min(end, at + size)
            kind, at = link_layers.tunnel(data, at, end, int64(packet.key.protocol), int64(packet.key.dst_port))
        if found:
            packets[count].time, packets[count].number = frame.time_ns // 1000, first_number + index
            addresses = link_layers.link_addresses(data, frame.start, frame.start + frame.captured, frame.link)
            packets[count].path = mix(addresses, int64(packets[count].ttl)) & 0xFFFFFFFF
            count += 1
        else:
            skipped[outcome] += 1
    return count


@step
def _network(data: np.ndarray, at: int, end: int, wire_end: int, kind: int, packet: Record) -> tuple[int, int, int]:
    """Fill in the packet. Return the outcome, and the position and size of the IP payload."""
    if kind == link_layers.ARP_FRAME:
        outcome = _arp(data, at, end, packet)
        return outcome, at, 16 + 2 * u8(data, at + 4) if outcome == DECODED else 0
    if at + (20 if kind == link_layers.IPV4 else 40) > end:
        return CUT_OFF, at, 0
    version = u8(data, at) >> 4
    if version != (4 if kind == link_layers.IPV4 else 6):
        return NOT_IP, at, 0
    header, total = _ipv4(data, at, packet) if version == 4 else _ipv6(data, at, end, packet)
    if header < 0:
        return CUT_OFF, at, 0
    # Segmentation offload and jumbograms leave the length at zero.
    size = (total or wire_end - at) - header
    if header < 20 or size < 0:
        return IMPOSSIBLE, at, 0
    packet.key.version, packet.ip_header, packet.payload = version, header, size
    at += header
    return DECODED if packet.trailing else _transport(data, at, min(end, at + size), size, packet), at, size


@step
def _ipv4(data: np.ndarray, at: int, packet: Record) -> tuple[int, int]:
    key = packet.key
    key.src_low, key.dst_low, key.protocol = u32(data, at + 12), u32(data, at + 16), u8(data, at + 9)
    packet.ttl, packet.identifier = u8(data, at + 8), u16(data, at + 4)
    fragment = u16(data, at + 6)
    if fragment & 0x3FFF:
        _mark_fragment(packet, u16(data, at + 4) << 8 | u8(data, at + 9), fragment & 0x1FFF)
    return 4 * (u8(data, at) & 15), u16(data, at + 2)


@step
def _ipv6(data: np.ndarray, at: int, end: int, packet: Record) -> tuple[int, int]:
    key = packet.key
    key.src_high, key.src_low = i64(data, at + 8), i64(data, at + 16)
    key.dst_high, key.dst_low = i64(data, at + 24), i64(data, at + 32)
    packet.ttl = u8(data, at + 7)
    following, here = u8(data, at + 6), at + 40
    # Hop-by-hop options, routing, fragment, authentication and destination options.
    while following in (0, 43, 44, 51, 60) and not packet.trailing:
        if here + 8 > end:
            return -1, 0
        size = 8 * (u8(data, here + 1) + 1)
        if following == 51:
            size = 4 * (u8(data, here + 1) + 2)
        elif following == 44:
            size = 8
            if u16(data, here + 2) & 0xFFF9:
                _mark_fragment(packet, u32(data, here + 4), u16(data, here + 2) >> 3)
        following, here = u8(data, here), here + size
    key.protocol = following
    length = u16(data, at + 4)
    return here - at, length + 40 if length or following == 59 else 0


@step
def _mark_fragment(packet: Record, identifier: int, offset: int) -> None:
    key = packet.key
    hosts = mix(mix(mix(mix(1, key.src_high), key.src_low), key.dst_high), key.dst_low)
    packet.datagram, packet.trailing = mix(hosts, identifier) | 1, offset > 0
    packet.fingerprint = packet.datagram + offset


@step
def _transport(data: np.ndarray, at: int, end: int, size: int, packet: Record) -> int:
    key = packet.key
    protocol = key.protocol
    if protocol not in (TCP, UDP, SCTP, ICMP, ICMPV6):
        return DECODED
    header = 20 if protocol == TCP else 12 if protocol == SCTP else 8
    if at + 4 > end:
        return IMPOSSIBLE if size < 4 else CUT_OFF
    if protocol in (ICMP, ICMPV6):
        row, message = int64(protocol == ICMPV6), u8(data, at)
        counterpart = _COUNTERPART[row, message]
        key.src_port, key.dst_port = message, counterpart if counterpart >= 0 else u8(data, at + 1)
        key.one_way, packet.reply = counterpart < 0, _IS_REPLY[row, message]
        header = min(header, size)
    else:
        key.src_port, key.dst_port = u16(data, at), u16(data, at + 2)
    if protocol == TCP and at + 14 <= end:
        header, packet.flags, packet.sequence = 4 * (u8(data, at + 12) >> 4), u8(data, at + 13), u32(data, at + 4)
        if header < 20:
            return IMPOSSIBLE
        if at + 16 <= end:
            packet.window = u16(data, at + 14)
    if header > size and not packet.datagram:  # A first fragment may end inside the header.
        return IMPOSSIBLE
    packet.header, packet.payload = min(header, size), max(size - header, 0)
    if protocol == UDP:
        packet.sender = payload_heuristics.datagram_sender(data, at + header, end, packet)
        if size > _LARGEST_ORDINARY:
            packet.segment_size = payload_heuristics.datagram_size(data, at + header, end)
    elif packet.flags & SYN:
        packet.segment_size = payload_heuristics.announced_segment_size(data, at + 20, min(end, at + header))
    elif protocol == TCP and packet.payload:
        packet.sender = payload_heuristics.segment_sender(data, at + header, end)
    elif packet.flags & ACK and not packet.flags & RST and packet.sequence == 0 and u32(data, at + 8):
        packet.sender = CLIENT  # Nmap's ACK, window and Maimon probes have no sequence number.
    return DECODED


@step
def _arp(data: np.ndarray, at: int, end: int, packet: Record) -> int:
    if at + 8 > end:
        return CUT_OFF
    if u16(data, at + 2) != link_layers.IPV4 or u8(data, at + 5) != 4:
        return NOT_IP
    hardware = u8(data, at + 4)
    if at + 16 + 2 * hardware > end:
        return CUT_OFF
    key = packet.key
    key.src_low, key.dst_low = u32(data, at + 8 + hardware), u32(data, at + 12 + 2 * hardware)
    key.version, key.protocol = 4, ARP
    packet.reply = u16(data, at + 6) == 2
    key.src_port, key.dst_port = (2, 1) if packet.reply else (1, 2)
    return DECODED


class Decoder:
    """Frames in, packet records out."""

    def __init__(self, keeps_duplicates: bool = False) -> None:
        self.frames = 0
        self.skipped = np.zeros(len(SKIP_REASONS), np.int64)
        self.fragments = FragmentTracker(self.skipped)
        self._duplicates = None if keeps_duplicates else DuplicateFilter(self.skipped)

    def packets(self, data: np.ndarray, frames: np.ndarray) -> np.ndarray:
        packets = np.empty(len(frames) + 1, PACKET)
        packets = packets[: decode(data, frames, self.frames, packets, self.skipped)]
        self.frames += len(frames)
        return self.fragments.join(self._duplicates.without_copies(packets) if self._duplicates else packets)
