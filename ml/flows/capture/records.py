"""The records that pass from one stage of the meter to the next: frame, packet, flow."""

import numpy as np


def layout(**fields: np.typing.DTypeLike) -> np.dtype:
    """A structured type with these fields, aligned as C would align them."""
    return np.dtype(list(fields.items()), align=True)


SECOND = 1_000_000
"""Packet and flow times are in microseconds."""

CLOCK_JUMP = 60 * SECOND
"""If packet times jump back by more than this and stay there, every flow is closed and the clock restarts."""

# Where a frame lies in a buffer. `length` is its size on the wire, and `link` a LINKTYPE_ number.
FRAME = layout(time_ns="i8", start="i8", captured="i8", length="i8", link="i8")
UNKNOWN_LINK = UNTIMED = -1

# An IPv4 address is in `low` alone. ICMP and ARP carry their message type and its counterpart's as ports, so that a
# reply's key mirrors its request's. A one-way ICMP message has its type and code, and mirrors nothing.
KEY = layout(
    src_high="i8",
    src_low="i8",
    dst_high="i8",
    dst_low="i8",
    src_port="u2",
    dst_port="u2",
    protocol="u2",
    version="u1",
    one_way="?",
)

PACKET = layout(
    key=KEY,
    time="i8",
    number="i8",  # Its position among the frames, from 0.
    flow_start="i8",  # Filled in by the meter.
    datagram="i8",  # A hash of the fragmented datagram that it is part of, or 0.
    carrier="i8",  # The same for a fragmented tunnel packet around it.
    payload="i8",
    fingerprint="i8",  # The same in a mirror port's copy of it.
    path="u4",  # A hash of its link header and TTL, which may differ in such a copy.
    wire_packets="u4",  # How many packets it was on the wire. Filled in by the meter.
    sequence="u4",
    identifier="u2",  # IPv4's, or 0.
    segment_size="u2",  # The MSS in a SYN, or the size of the datagrams that offload joined. 0 if there is none.
    window="u2",
    ip_header="u2",
    header="u1",
    flags="u1",
    ttl="u1",
    reply="?",
    sender="u1",  # The side that there is evidence for, apart from ports and flags.
    put_back="?",  # It was first taken for a duplicate, so its frame may be in an earlier chunk.
    trailing="?",  # A fragment other than the first, which has no ports of its own.
    transport_at="u2",  # Where its TCP, UDP, ICMP or ARP header begins in its frame.
)

UNKNOWN_SIDE, CLIENT, SERVER = range(3)

RUNNING_SUMS = layout(count="f8", total="f8", squares="f8", min="f8", max="f8")

SIDE = layout(
    length=RUNNING_SUMS,
    gap=RUNNING_SUMS,
    last="i8",
    header_bytes="i8",
    data_packets="u4",
    fin="u4",
    syn="u4",
    rst="u4",
    psh="u4",
    ack="u4",
    urg="u4",
    first_sequence="u4",
    first_window="u2",
    last_window="u2",
    mss="u2",
    min_header="u1",
    min_ttl="u1",
    max_ttl="u1",
    flags="u1",
)

FLOW = layout(
    key=KEY,
    first="i8",
    last="i8",
    burst_start="i8",
    serial="i8",  # Ties a flow to its pieces.
    row="i8",  # For a piece that was open when its flow was reported, that row of the batch; otherwise -1.
    first_length="i4",
    first_flags="u1",
    reason="u1",
    pieces="u1",  # How many of its pieces have finished.
    src=SIDE,
    dst=SIDE,
    gap=RUNNING_SUMS,
    active=RUNNING_SUMS,
    idle=RUNNING_SUMS,
)

END_REASONS = ("", "fin", "reset", "idle", "reused", "table full", "clock jump", "capture end", "checkpoint")
OPEN, FINISHED, RESET, IDLE, REUSED, TABLE_FULL, JUMPED, CAPTURE_END, CHECKPOINT = range(len(END_REASONS))

SKIP_REASONS = (
    "",
    "unknown link type",
    "not IP or ARP",
    "headers cut off",
    "impossible lengths",
    "fragment whose first part is missing",
    "IPv6 or ARP, which the profile ignores",
    "only packet of its flow, which the profile drops",
    "duplicate of a packet just before",
)
DECODED, BAD_LINK, NOT_IP, CUT_OFF, IMPOSSIBLE, ORPHAN, NOT_IPV4, ALONE, DUPLICATE = range(len(SKIP_REASONS))
