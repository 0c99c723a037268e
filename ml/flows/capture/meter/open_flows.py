"""The table of open flows: find each packet's flow, and close flows as the clock passes their deadlines.

Nothing here depends on how packets are divided among calls, or on the hash seed, so the same packets always give the
same rows in the same order.
"""

from typing import NamedTuple

import numpy as np

from ml.flows.capture import records
from ml.flows.capture.meter import connections, offload, running_sums, timers
from ml.flows.capture.meter.cache_hints import load_early
from ml.flows.capture.records import CLOCK_JUMP, FLOW, OPEN, SECOND, layout
from ml.flows.table import ARP, FIN, SYN, TCP, UDP
from ml.runtime.byte_buffers import mix
from ml.runtime.jit import Record, int64, kernel, step

PIECE_LIFETIME = 120 * SECOND
MAX_PIECES = 64
"""A flow keeps its first pieces and the one still open, this many at most."""

_AHEAD = 4

_STATE = layout(
    connections="?",  # False if only pieces are wanted, so that the end of a standard flow does not end one.
    pieces="?",
    checkpoints="?",
    draining="u1",  # The reason for which every flow is being closed, or OPEN.
    seed="i8",
    clock="i8",
    next_due="i8",  # No deadline is earlier than this.
    open="i8",
    used="i8",  # Slots that ever held a flow. Slot 0 stands for none.
    free="i8",
    serial="i8",
    rows="i8",
    piece_rows="i8",
    tcp_header="i8",
    evicted="i8",
    backward="i8",
    jumps="i8",
)
_SLOT = layout(hash="i8", next="i4")


class OpenFlowTable(NamedTuple):
    state: np.ndarray
    buckets: np.ndarray
    slots: np.ndarray
    flows: np.ndarray
    pieces: np.ndarray
    """Each flow's current piece: what the 2017 CICFlowMeter would have open for the same packets."""
    timers: np.ndarray
    rows: np.ndarray
    piece_rows: np.ndarray
    skipped: np.ndarray
    servers: np.ndarray


def new_table(capacity: int, batch_rows: int, skipped: np.ndarray) -> OpenFlowTable:
    """An empty table. Its memory is only touched as flows need it."""
    state = np.zeros(1, _STATE)
    state["tcp_header"] = 20
    return OpenFlowTable(
        state=state,
        buckets=np.zeros(2 << capacity.bit_length(), np.int32),
        slots=np.zeros(capacity + 1, _SLOT),
        flows=np.zeros(capacity + 1, FLOW),
        pieces=np.zeros(capacity + 1, FLOW),
        timers=timers.new_timers(2 * capacity + 2),
        rows=np.zeros(batch_rows, FLOW),
        piece_rows=np.zeros(batch_rows, FLOW),
        skipped=skipped,
        servers=np.zeros(connections.KNOWN_SERVERS, np.int64),
    )


@kernel
def track(table: OpenFlowTable, packets: np.ndarray, index: int, now: int) -> int:
    """Process the packets from `index` on, then advance the clock to `now`.

    Returns -1 when done. If the output rows are full, it returns the index to resume from after they are taken.
    """
    state = table.state[0]
    while state.rows < len(table.rows) and state.piece_rows < len(table.piece_rows):
        time = packets[index].time if index < len(packets) else max(now, state.clock)
        slot, reason = 0, OPEN
        if state.draining != OPEN:
            if state.open == 0:
                state.draining, state.clock = OPEN, 0
                continue
            slot, reason = _slot_of(timers.least_recent(table.timers)), int64(state.draining)
        elif time < state.clock - CLOCK_JUMP:
            state.draining = records.JUMPED
            state.jumps += 1
        elif time >= state.next_due:
            slot, reason = _next_deadline(table.timers, state, time)
        elif index == len(packets):
            state.clock = time
            return -1
        else:
            _look_ahead(table, packets, index)
            slot, reason = _take(table, packets[index])
            index += reason == OPEN
        if slot:
            _report(table, slot, reason)
    return index


@step
def _look_ahead(table: OpenFlowTable, packets: np.ndarray, index: int) -> None:
    """Begin loading a later packet's bucket, and the flow in the bucket of a nearer one, which has arrived by now."""
    if index + 2 * _AHEAD < len(packets):
        seed, mask = table.state[0].seed, len(table.buckets) - 1
        load_early(table.buckets, flow_hash(seed, packets[index + 2 * _AHEAD].key) & mask)
        slot = int64(table.buckets[flow_hash(seed, packets[index + _AHEAD].key) & mask])
        load_early(table.slots, slot)
        load_early(table.flows, slot)
        load_early(table.timers, _expiry_timer(slot))


@step
def _expiry_timer(slot: int) -> int:
    """A slot's checkpoint timer is the one after this."""
    return timers.QUEUES + 2 * slot


@step
def _slot_of(timer: int) -> int:
    return (timer - timers.QUEUES) // 2


@step
def _next_deadline(queues: np.ndarray, state: Record, time: int) -> tuple[int, int]:
    """The slot to report for the next deadline up to `time`, if any, and why."""
    queue = timers.soonest(queues)
    timer = int64(queues[queue].next)
    state.next_due = queues[timer].due
    if state.next_due > time:
        return 0, OPEN
    slot = _slot_of(timer)
    if queue < timers.FIRST_CHECKPOINT:
        return slot, records.IDLE
    timers.restart(queues, timer, timers.NEXT_CHECKPOINT, state.next_due)
    about_to_end = queues[_expiry_timer(slot)].due <= state.next_due + timers.DELAYS[timers.CLOSING]
    if queue == timers.FIRST_CHECKPOINT and about_to_end:
        return 0, OPEN
    return slot, records.CHECKPOINT


@step
def _take(table: OpenFlowTable, packet: Record) -> tuple[int, int]:
    """Count a packet, and return a slot to close, if any. If a reason is returned too, retry the packet afterwards."""
    state, key, queues = table.state[0], packet.key, table.timers
    if not state.connections:
        if not _is_ipv4(key):
            table.skipped[records.NOT_IPV4] += 1
            return 0, OPEN
        if key.protocol != TCP and key.protocol != UDP:
            key.protocol, key.src_port, key.dst_port, key.one_way = 0, 0, 0, False
    digest = flow_hash(state.seed, key)
    bucket = digest & (len(table.buckets) - 1)
    slot, direction = int64(table.buckets[bucket]), 0
    while slot:
        if table.slots[slot].hash == digest:
            direction = direction_of(table.flows[slot].key, key)
            if direction:
                break
        slot = int64(table.slots[slot].next)
    backward, clock = direction < 0, max(state.clock, packet.time)
    if slot == 0 or packet.flags & SYN:
        connections.recall_server(packet, table.servers)
    if slot == 0:
        if state.open == len(table.slots) - 1:
            return _slot_of(timers.least_recent(queues)), records.TABLE_FULL
        slot, backward = _allocate(table, bucket, digest), connections.comes_from_server(packet)
        state.serial += 1
        running_sums.begin(table.flows, slot, key, backward, packet, state.serial)
        if state.checkpoints:
            due = timers.restart(queues, _expiry_timer(slot) + 1, timers.FIRST_CHECKPOINT, clock)
            state.next_due = min(state.next_due, due)
    elif state.connections and connections.opens_new_connection(table.flows[slot], packet, backward):
        return slot, records.REUSED

    flow, queue = table.flows[slot], timers.ESTABLISHED
    state.backward += packet.time < state.clock
    state.clock, packet.flow_start = clock, flow.first
    if state.connections:
        running_sums.add_wire_packets(flow, packet, backward, offload.wire_payload(flow, packet, backward))
        queue = connections.update_state(flow, packet)
    state.next_due = min(state.next_due, timers.restart(queues, _expiry_timer(slot), queue, clock))
    piece_ended = state.pieces and _is_ipv4(key) and _add_to_piece(table, slot, packet)
    return slot if piece_ended and not state.connections else 0, OPEN


@step
def _is_ipv4(key: Record) -> bool:
    return key.version == 4 and key.protocol != ARP


@step
def flow_hash(seed: int, key: Record) -> int:
    """Built on a sum, so that both directions hash alike."""
    sender = mix(mix(mix(seed, key.src_high), key.src_low), int64(key.src_port))
    receiver = mix(mix(mix(seed, key.dst_high), key.dst_low), int64(key.dst_port))
    return mix(seed ^ key.protocol, sender + receiver)


@step
def direction_of(flow: Record, packet: Record) -> int:
    """1 where a packet's key is the flow's, -1 where it is its mirror image, and otherwise 0."""
    if flow.protocol != packet.protocol or flow.version != packet.version or flow.one_way != packet.one_way:
        return 0
    client, server = (flow.src_high, flow.src_low, flow.src_port), (flow.dst_high, flow.dst_low, flow.dst_port)
    sender = (packet.src_high, packet.src_low, packet.src_port)
    receiver = (packet.dst_high, packet.dst_low, packet.dst_port)
    if sender == client and receiver == server:
        return 1
    return -1 if sender == server and receiver == client and not flow.one_way else 0


@step
def _allocate(table: OpenFlowTable, bucket: int, digest: int) -> int:
    state = table.state[0]
    slot = state.free
    if slot:
        state.free = table.slots[slot].next
    else:
        slot = state.used = state.used + 1
    entry = table.slots[slot]
    entry.hash, entry.next = digest, table.buckets[bucket]
    table.buckets[bucket] = slot
    state.open += 1
    return slot


@step
def _release(table: OpenFlowTable, slot: int) -> None:
    state, entry = table.state[0], table.slots[slot]
    bucket = entry.hash & (len(table.buckets) - 1)
    before = table.buckets[bucket]
    if before == slot:
        table.buckets[bucket] = entry.next
    else:
        while table.slots[before].next != slot:
            before = table.slots[before].next
        table.slots[before].next = entry.next
    entry.next, state.free = state.free, slot
    state.open -= 1
    timers.cancel(table.timers, _expiry_timer(slot))
    timers.cancel(table.timers, _expiry_timer(slot) + 1)


@step
def _report(table: OpenFlowTable, slot: int, reason: int) -> None:
    """Write a flow's row, and close it unless this is a checkpoint."""
    state, flow = table.state[0], table.flows[slot]
    if reason != records.CHECKPOINT and flow.reason != OPEN:
        reason = int64(flow.reason)
    state.evicted += reason == records.TABLE_FULL
    if state.pieces and table.pieces[slot].serial:
        _report_piece(table, slot, state.rows, reason != records.CHECKPOINT)
    if state.connections:
        table.rows[state.rows] = flow
        row = table.rows[state.rows]
        row.reason = reason
        running_sums.end_burst(row)
        state.rows += 1
    if reason != records.CHECKPOINT:
        _release(table, slot)


@step
def _add_to_piece(table: OpenFlowTable, slot: int, packet: Record) -> bool:
    """Count a packet by the rules of CICIDS2017, bugs included. Return whether it ended its piece."""
    state, key, piece = table.state[0], packet.key, table.pieces[slot]
    length = header = 0
    if key.protocol == TCP and not packet.trailing:
        state.tcp_header = packet.header
    if key.protocol in (TCP, UDP):
        # Ethernet padding counts as payload, and a UDP packet gets the header length of the latest TCP packet.
        length, header = max(packet.payload, 46 - int64(packet.ip_header) - packet.header), state.tcp_header
    reverse = piece.key.src_low != key.src_low  # Addresses alone decide.
    opening = piece.serial == 0 or packet.time - piece.first > PIECE_LIFETIME
    if opening:
        inherits = piece.serial != 0
        if inherits:
            _cut_piece(table, slot)
        running_sums.begin(table.pieces, slot, key, inherits and reverse, packet, table.flows[slot].serial)
    ends = not opening and packet.flags & FIN != 0
    running_sums.add_packet(piece, packet, reverse and not opening, packet.time, length, header, not ends)
    if ends:
        _cut_piece(table, slot)
    return ends


@step
def _cut_piece(table: OpenFlowTable, slot: int) -> None:
    """End the current piece of a flow that stays open."""
    flow = table.flows[slot]
    if flow.pieces < MAX_PIECES - 1 or not table.state[0].connections:
        flow.pieces += _report_piece(table, slot, -1, True)
    table.pieces[slot].serial = 0


@step
def _report_piece(table: OpenFlowTable, slot: int, row: int, final: bool) -> int:
    """Write a piece, for one row or (given -1) for every later row of its flow. Return how many were written."""
    state, piece = table.state[0], table.pieces[slot]
    kept = running_sums.packets_in(piece) > 1
    if kept:
        table.piece_rows[state.piece_rows] = piece
        table.piece_rows[state.piece_rows].row = row
        state.piece_rows += 1
    elif not state.connections:
        table.skipped[records.ALONE] += 1
    if final:
        piece.serial = 0
    return int64(kept)
