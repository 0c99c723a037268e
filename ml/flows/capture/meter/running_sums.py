"""Add a packet to a flow's running statistics."""

import numpy as np

from ml.flows.capture.records import FLOW, SECOND
from ml.flows.table import ACK, FIN, PSH, RST, SYN, URG
from ml.runtime.jit import Record, int64, step

IDLE_GAP = 5 * SECOND
_BLANK = np.zeros(1, FLOW)


@step
def begin(flows: np.ndarray, slot: int, key: Record, reverse: bool, packet: Record, serial: int) -> None:
    """Make `flows[slot]` an empty flow that starts with this packet."""
    flows[slot] = _BLANK[0]
    flow = flows[slot]
    flow.key = key
    if reverse:
        own = flow.key
        own.src_high, own.src_low, own.src_port = key.dst_high, key.dst_low, key.dst_port
        own.dst_high, own.dst_low, own.dst_port = key.src_high, key.src_low, key.src_port
    flow.first = flow.last = flow.burst_start = packet.time
    flow.first_flags, flow.serial = packet.flags, serial


@step
def packets_in(flow: Record) -> float:
    return flow.src.length.count + flow.dst.length.count


@step
def add_packet(flow: Record, packet: Record, backward: bool, time: int, length: int, header: int, bursts: bool) -> None:
    """Count a packet. The profiles differ in the time, lengths and direction that they give it."""
    if packets_in(flow) == 0:
        flow.first_length = length
    else:
        _observe(flow.gap, time - flow.last)
        if bursts and time - flow.last > IDLE_GAP:
            end_burst(flow)
            _observe(flow.idle, time - flow.last)
            flow.burst_start = time
    side = flow.dst if backward else flow.src
    if side.length.count == 0:
        side.first_window, side.first_sequence = packet.window, packet.sequence
        side.min_header, side.min_ttl = header, packet.ttl
    else:
        _observe(side.gap, time - side.last)
    flow.last = side.last = time
    _observe(side.length, length)
    side.header_bytes += header
    side.data_packets += length > 0
    side.last_window, side.min_header = packet.window, min(int64(side.min_header), header)
    side.min_ttl, side.max_ttl = min(side.min_ttl, packet.ttl), max(side.max_ttl, packet.ttl)
    flags = packet.flags
    side.flags |= flags
    side.fin += flags & FIN != 0
    side.syn += flags & SYN != 0
    side.rst += flags & RST != 0
    side.psh += flags & PSH != 0
    side.ack += flags & ACK != 0
    side.urg += flags & URG != 0


@step
def add_wire_packets(flow: Record, packet: Record, backward: bool, size: int) -> None:
    """Count a packet as those that it was on the wire, all at its time. Each but the last has `size` bytes."""
    add_packet(flow, packet, backward, max(packet.time, flow.last), size, int64(packet.header), True)
    packet.wire_packets = 1
    if packet.payload > size:
        side, more = flow.dst if backward else flow.src, (packet.payload - 1) // size
        packet.wire_packets += more
        _observe(side.length, size, more - 1)
        _observe(side.length, packet.payload - more * size)
        _observe(side.gap, 0, more)
        _observe(flow.gap, 0, more)
        side.header_bytes += more * packet.header
        side.data_packets += more
        side.ack += more * (packet.flags & ACK != 0)  # PSH and FIN are on the last one alone.


@step
def end_burst(flow: Record) -> None:
    if flow.last > flow.burst_start:
        _observe(flow.active, flow.last - flow.burst_start)


@step
def _observe(sums: Record, sample: int, times: int = 1) -> None:
    value = np.float64(sample)
    if sums.count == 0 or value < sums.min:
        sums.min = value
    if sums.count == 0 or value > sums.max:
        sums.max = value
    sums.count += times
    sums.total += value * times
    sums.squares += value * value * times
