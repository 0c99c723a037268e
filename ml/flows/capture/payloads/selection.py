"""Pick out the payloads that a parser may still want, so that bulk traffic costs next to nothing.

This has a small flow table of its own, because on a live interface the meter runs after the packets' bytes are gone.
"""

from typing import NamedTuple

import numpy as np

from ml.flows.capture.meter.connections import comes_from_server
from ml.flows.capture.meter.open_flows import direction_of, flow_hash
from ml.flows.capture.payloads.dns_messages import MESSAGE
from ml.flows.capture.payloads.dns_wire import is_dns
from ml.flows.capture.payloads.segments import ENDED, FROM_CLIENT, OPENED, OPENING, SEGMENT, SLOTS
from ml.flows.capture.records import CLOCK_JUMP, KEY, SECOND, layout
from ml.flows.records import join
from ml.flows.table import ACK, ARP, FIN, ICMP, ICMPV6, RST, SYN, TCP, UDP
from ml.runtime.byte_buffers import u8, u16, u32
from ml.runtime.byte_spans import copy, span
from ml.runtime.jit import Record, int64, kernel, step

_WAYS = 8
_IDLE_TCP, _IDLE_OTHER = 3600 * SECOND, 60 * SECOND
_ARP_SIZE = 28
_METHODS = tuple(int.from_bytes(start) for start in (b"GET ", b"POST", b"HEAD", b"PUT ", b"CONN"))

_SIDE = layout(sent="i8", origin="u4", known="?", finished="?")
_FLOW = layout(
    key=KEY,
    serial="i8",
    client=_SIDE,
    server=_SIDE,
    opening="i8",  # The batch that held its latest OPENING segment.
    after_hello="i8",  # The server has answered a TLS hello once it has sent this much. 0 without a hello.
    opened="?",
    ended="?",
    encrypted="?",
    dns="?",
)
_STATE = layout(serial="i8", time="i8", clock="i8", dns="i8", batch="i8", batch_read="i8")
_BLANK = np.zeros(1, _FLOW)


class Segments(NamedTuple):
    """Payloads in a batch of packets. They lie in its buffer, unless they have been `copied`."""

    rows: np.ndarray
    dns: np.ndarray
    """DNS datagrams, which a kernel reads, and which are not among the rows."""
    payloads: memoryview
    batch: int
    clock: int

    def copied(self) -> "Segments":
        """The same with a buffer of their own, which holds nothing else."""
        starts, ends = (np.append(self.rows[bound], self.dns[bound]) for bound in ("start", "end"))
        bounds, rows, dns = np.append(0, np.cumsum(ends - starts)), join([self.rows]), join([self.dns])
        payloads = np.empty(bounds[-1], np.uint8)
        _gather(np.frombuffer(self.payloads, np.uint8), starts, bounds, payloads)
        rows["start"], dns["start"] = np.split(bounds[:-1], [len(rows)])
        rows["end"], dns["end"] = np.split(bounds[1:], [len(rows)])
        return self._replace(rows=rows, dns=dns, payloads=payloads.data.toreadonly())


class Selector:
    """Packets in, segments out."""

    def __init__(self, wanted: np.ndarray) -> None:
        self._wanted = wanted
        """By slot: a flow's serial, and the position from which its server's and its client's bytes are wanted.

        The extractor writes it, and also applies it to segments that were selected before it did, so batch sizes and
        threads change only the speed.
        """
        self._state = np.zeros(1, _STATE)
        self._index, self._flows = np.zeros(SLOTS, layout(hash="i8", clock="i8")), np.zeros(SLOTS, _FLOW)

    def clock_at(self, time: int) -> int:
        """What the clock would be if a packet came at this time."""
        state = self._state[0].copy()
        return int(state["clock"] + max(time - state["time"], 0))

    def select(self, data: np.ndarray, frames: np.ndarray, packets: np.ndarray, first_number: int) -> Segments:
        """`first_number` is the number that the decoder gave the first of these frames."""
        rows, dns = np.empty(len(packets), SEGMENT), np.empty(len(packets), MESSAGE)
        table = (self._state, self._index, self._flows, self._wanted)
        count = _select(*table, data, frames, packets, first_number, rows, dns)
        _, _, clock, messages, batch, _ = self._state[0].item()
        return Segments(rows[:count], dns[:messages], data.data.toreadonly(), batch, clock)

    def mark_read(self, segments: Segments) -> None:
        """An OPENING segment may make a stopped flow wanted again, so all of that flow is selected until this call."""
        self._state["batch_read"] = segments.batch


@kernel
def _select(
    states: np.ndarray,
    index: np.ndarray,
    flows: np.ndarray,
    wanted: np.ndarray,
    data: np.ndarray,
    frames: np.ndarray,
    packets: np.ndarray,
    first_number: int,
    rows: np.ndarray,
    dns: np.ndarray,
) -> int:
    state, count = states[0], 0
    state.dns, state.batch = 0, state.batch + 1
    for number in range(len(packets)):
        packet = packets[number]
        protocol = int64(packet.key.protocol)
        _advance_clock(state, packet.time)
        # A packet that the decoder held back may be from an earlier batch, whose bytes are gone.
        if packet.trailing or packet.put_back or protocol not in (TCP, UDP, ICMP, ICMPV6, ARP):
            continue
        frame = frames[packet.number - first_number]
        start, size, captured = _content(data, frame, packet)
        if size == 0 and not packet.flags & (SYN | FIN | RST):
            continue
        slot, from_client = _flow_of(state, index, flows, packet)
        flow = flows[slot]
        side = flow.client if from_client else flow.server
        client_sent, server_sent, position, flags = flow.client.sent, flow.server.sent, state.clock, 0
        if protocol == TCP:
            position = _offset(side, packet)
            if captured > 5 and position >= side.sent:
                flags = _look_at(data, start, flow, from_client)
                flow.opening = state.batch if flags else flow.opening
            if size:
                side.sent = max(side.sent, position + size)
            side.finished |= packet.flags & FIN != 0
            if not flow.ended and (packet.flags & RST or (flow.client.finished and flow.server.finished)):
                flow.ended = True
                flags |= ENDED if flow.client.sent or flow.server.sent else 0
            if packet.flags & RST:  # Its payload is a diagnostic, and no part of the stream.
                size = captured = 0
        else:
            may_be_dns = client_sent + server_sent == 0 or packet.key.dst_port == 53 or packet.key.src_port == 53
            if protocol == UDP and may_be_dns and not flow.dns:
                flow.dns = is_dns(data, start, start + captured)
            side.sent += size
        is_current = flow.opening <= state.batch_read and wanted[slot, 0] == flow.serial
        unwanted = is_current and position + size <= wanted[slot, 1 + from_client]
        if not flags and not flow.dns and (size == 0 or unwanted or flow.encrypted):
            continue
        flags |= FROM_CLIENT * from_client | OPENED * flow.opened
        end = start + captured
        if flow.dns:
            message, state.dns = dns[state.dns], state.dns + 1
            message.key, message.serial, message.time, message.clock = flow.key, flow.serial, packet.time, state.clock
            message.start, message.end, message.size, message.from_client = start, end, size, from_client
            continue
        peer, acknowledged = flow.server if from_client else flow.client, 0
        if captured and packet.flags & ACK and peer.known:
            acknowledged = _unwrapped(peer, u32(data, start - packet.header + 8))
        row, count = rows[count], count + 1
        row.key, row.slot, row.serial, row.flags, row.time = flow.key, slot, flow.serial, flags, packet.time
        row.clock, row.start, row.end, row.size, row.position = state.clock, start, end, size, position
        row.acknowledged, row.client_sent, row.server_sent = acknowledged, client_sent, server_sent
    return count


@kernel
def _gather(data: np.ndarray, starts: np.ndarray, bounds: np.ndarray, payloads: np.ndarray) -> None:
    for number in range(len(starts)):
        start, size = starts[number], bounds[number + 1] - bounds[number]
        copy(data, span(start, start + size), payloads, bounds[number])


@step
def _advance_clock(state: Record, time: int) -> None:
    if time > state.time:
        state.clock += min(time - state.time, 2 * _IDLE_TCP)
        state.time = time
    elif time < state.time - CLOCK_JUMP:
        state.time = time


@step
def _content(data: np.ndarray, frame: Record, packet: Record) -> tuple[int, int, int]:
    """Where what a parser reads begins, its size on the wire, and how much of it was captured."""
    start, size, end = frame.start + packet.transport_at, packet.payload, frame.start + frame.captured
    if packet.key.protocol == ARP:
        size = _ARP_SIZE
    elif packet.key.protocol in (ICMP, ICMPV6):
        size += packet.header
    else:
        start += packet.header
    captured = max(min(size, end - start), 0)
    if packet.datagram and packet.key.protocol == UDP and captured:
        size = max(size, u16(data, start - 4) - 8)
    return start, size, captured


@step
def _flow_of(state: Record, index: np.ndarray, flows: np.ndarray, packet: Record) -> tuple[int, int]:
    """The packet's slot, and 1 if the client sent it. A new flow takes the longest silent of the slots open to it."""
    # The seed is fixed, so that the same traffic always displaces the same flows. A search is bounded all the same.
    digest = flow_hash(1, packet.key)
    first = digest & (len(index) - _WAYS)
    slot, direction = first, 0
    for way in range(first, first + _WAYS):
        if index[way].hash == digest:
            direction = direction_of(flows[way].key, packet.key)
            if direction:
                slot = way
                break
        if index[way].clock < index[slot].clock:
            slot = way
    idle = state.clock - index[slot].clock > (_IDLE_TCP if packet.key.protocol == TCP else _IDLE_OTHER)
    if direction == 0 or idle or _reopens(flows[slot], packet, direction):
        flows[slot] = _BLANK[0]
        flow, key = flows[slot], packet.key
        state.serial += 1
        flow.serial, flow.key, flow.opened, direction = state.serial, key, packet.flags & SYN != 0, 1
        if comes_from_server(packet):
            mirror, direction = flow.key, -1
            mirror.src_high, mirror.src_low, mirror.src_port = key.dst_high, key.dst_low, key.dst_port
            mirror.dst_high, mirror.dst_low, mirror.dst_port = key.src_high, key.src_low, key.src_port
    index[slot].hash, index[slot].clock = digest, state.clock
    return slot, int64(direction > 0)


@step
def _reopens(flow: Record, packet: Record, direction: int) -> bool:
    """Whether a packet opens another connection between the same ports."""
    if packet.flags & (SYN | ACK) != SYN:
        return False
    repeated = not flow.client.known or flow.client.origin == (int64(packet.sequence) + 1) & 0xFFFFFFFF
    return flow.ended or not flow.opened or direction < 0 or not repeated


@step
def _offset(side: Record, packet: Record) -> int:
    """A TCP segment's offset in its side's stream."""
    sequence = int64(packet.sequence) + (packet.flags & SYN != 0)
    if side.sent == 0 and (packet.flags & SYN or (packet.payload and not side.known)):
        side.origin, side.known = sequence & 0xFFFFFFFF, True
    return _unwrapped(side, sequence)


@step
def _unwrapped(side: Record, sequence: int) -> int:
    """Sequence numbers wrap, so the offset is the nearest one that fits."""
    return side.sent + ((sequence - int64(side.origin) - side.sent + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


@step
def _look_at(data: np.ndarray, start: int, flow: Record, from_client: int) -> int:
    """Return OPENING or 0 for a segment's first bytes, and notice where a TLS handshake's clear part is over."""
    word = u32(data, start)
    if word >> 16 == 0x1603 and u8(data, start + 2) <= 4 and u8(data, start + 5) == 1 and not flow.encrypted:
        flow.after_hello = flow.server.sent + 1
        return OPENING
    if from_client and word >> 16 in (0x1403, 0x1703) and 0 < flow.after_hello <= flow.server.sent:
        flow.encrypted = True
    return OPENING if word in _METHODS and not flow.encrypted else 0
