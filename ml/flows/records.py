"""Flows reduced to the fixed-size records that host context, behaviours and incidents work on.

Sources differ in what they supply, so the outcome of a connection is derived here once, as `FlowFlag` bits.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.addresses import HOME, MULTICAST, AddressCodec
from ml.flows.hash_keys import key_of
from ml.flows.table import ACK, ARP, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP

RECORD = np.dtype(
    [
        ("row", "i8"),
        ("start", "f8"),
        ("end", "f8"),
        ("src", "u8"),
        ("dst", "u8"),
        ("connection", "u8"),
        ("src_packets", "f4"),
        ("dst_packets", "f4"),
        ("src_bytes", "f4"),
        ("dst_bytes", "f4"),
        ("port", "i4"),
        ("protocol", "u2"),
        ("flags", "u2"),
    ]
)
"""Times are seconds since 1970, or NaN. `port` is the TCP or UDP destination port, or -1. Unknown counts are 0.
`connection` is a hash of both ends and the protocol, the same in either direction."""


class FlowFlag:
    """The bits of a record's `flags`."""

    OPENED = 1 << 0
    """The client began a TCP connection, as far as the source shows."""
    TALKED = 1 << 1
    """Either side sent data."""
    FAILED = 1 << 2
    """There was no completed handshake or, for other protocols, no reply."""
    SILENT = 1 << 3
    """No packet from the server was seen."""
    REFUSED = 1 << 4
    """It failed with a reset from the server."""
    REPLY = 1 << 5
    """It looks like the server's half of an exchange, logged on its own, or it is an ICMP answer or error."""
    PING = 1 << 6
    """It is known to be an ICMP request."""
    FROM_HOME = 1 << 7
    TO_HOME = 1 << 8
    TO_MANY = 1 << 9
    """It went to a multicast or broadcast address."""
    OPEN = 1 << 10
    """It is a snapshot of a flow that has not ended."""
    UNSERVED = 1 << 11
    """No data from the server was seen."""
    ONE_SIDED = 1 << 12
    """The sensor sees one direction only, so silence proves nothing."""
    CLOSED = 1 << 13
    """The client sent a FIN."""
    UNSOLICITED = 1 << 14
    """The server answered a request that was not seen. The client sent nothing, or only a reset."""
    AMPLIFIED = 1 << 15
    """It holds only large UDP answers, from a service that can be abused for amplification."""


AMPLIFIERS = {
    **{17: "QOTD", 19: "chargen", 53: "DNS", 111: "portmapper", 123: "NTP", 137: "NetBIOS", 161: "SNMP", 177: "XDMCP"},
    **{389: "CLDAP", 427: "SLP", 520: "RIP", 1434: "SQL Server", 1900: "SSDP", 3283: "ARD", 3702: "WS-Discovery"},
    **{5093: "Sentinel", 5353: "mDNS", 5683: "CoAP", 10001: "Ubiquiti", 11211: "memcached", 32414: "Plex"},
    **{37810: "DHDiscover", 47808: "BACnet"},
}
"""UDP services that answer a short request at length, by port."""
_IS_AMPLIFIER = np.isin(np.arange(65537), list(AMPLIFIERS))

_ICMP_REQUESTS, _ICMPV6_REQUEST = (8, 13, 15, 17), 128
EPHEMERAL = 32768
_PORTS = ("src_port", "dst_port")
# Some sources count padding or TCP options as payload.
_SLACK_PER_PACKET = 20


def has(records: np.ndarray, flags: int) -> np.ndarray:
    """Which records have any of these flags."""
    return records["flags"] & flags != 0


def has_hosts_and_time(records: np.ndarray) -> np.ndarray:
    """Which records have both hosts and a time."""
    return (records["src"] != 0) & (records["dst"] != 0) & ~np.isnan(records["start"])


def mark_home(records: np.ndarray, book: AddressCodec) -> None:
    """Add the home flags of networks that the book has learnt since the records were made."""
    for side, flag in (("src", FlowFlag.FROM_HOME), ("dst", FlowFlag.TO_HOME)):
        records["flags"] |= book.at_home(records[side]) * np.uint16(flag)


def time_reached(ends: np.ndarray) -> float:
    """The time that the traffic has certainly reached, from recent end times. A few wrong clocks cannot move it."""
    return float(np.partition(ends, len(ends) // 4)[len(ends) // 4])


def join(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate record arrays as plain bytes, which is several times quicker than field by field."""
    return np.concatenate([part.view(f"V{part.itemsize}") for part in parts]).view(parts[0].dtype)


def numbers(batch: pa.Table, name: str, missing: float, kind: str) -> np.ndarray:
    """A numeric or time column as an array, with `missing` for its nulls, or throughout if it is absent."""
    if name not in batch.schema.names:
        return np.full(batch.num_rows, missing, kind)
    column = batch[name].cast(pa.int64()) if name == "time" else batch[name]
    return pc.cast(column, pa.from_numpy_dtype(kind), safe=False).fill_null(missing).to_numpy()


def connection_keys(batch: pa.Table, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """Sources differ in what they put in the ports of other protocols, so only TCP's and UDP's count."""
    protocol = numbers(batch, "protocol", TCP, "i4")
    src_port, dst_port = (numbers(batch, side, 0, "i4") * ((protocol == TCP) | (protocol == UDP)) for side in _PORTS)
    return key_of(key_of(src, src_port) + key_of(dst, dst_port), protocol)


def to_records(batch: pa.Table, first_row: int, book: AddressCodec) -> np.ndarray:
    """One record for each flow, numbered on from `first_row`."""
    records = np.zeros(batch.num_rows, RECORD)
    records["row"] = np.arange(first_row, first_row + len(records))
    records["start"] = start = numbers(batch, "time", np.nan, "f8") / 1e6
    records["end"] = start + np.nan_to_num(numbers(batch, "duration", 0, "f8"), posinf=0).clip(0, 1e8)
    counts = {name: numbers(batch, name, -1, "f4") for name in ("src_packets", "dst_packets", "src_bytes", "dst_bytes")}
    for name, values in counts.items():
        records[name] = values.clip(0)
    protocol, port = numbers(batch, "protocol", TCP, "i4"), numbers(batch, "dst_port", -1, "i4")
    records["protocol"] = protocol
    records["port"] = np.where(((protocol == TCP) | (protocol == UDP)) & (port >> 16 == 0), port, -1)

    flags = _outcome(batch, protocol, port, **counts)
    for side, home in (("src", FlowFlag.FROM_HOME), ("dst", FlowFlag.TO_HOME)):
        if f"{side}_ip" in batch.schema.names:
            records[side], places = book.encode(batch[f"{side}_ip"])
            flags |= {home: places & HOME != 0, FlowFlag.TO_MANY: places & MULTICAST != 0}
    records["connection"] = connection_keys(batch, records["src"], records["dst"])
    bits = np.zeros(len(records), np.uint16)
    for flag, where in flags.items():
        bits |= where * np.uint16(flag)
    records["flags"] = bits
    return records


def _outcome(
    batch: pa.Table,
    protocol: np.ndarray,
    port: np.ndarray,
    src_packets: np.ndarray,
    dst_packets: np.ndarray,
    src_bytes: np.ndarray,
    dst_bytes: np.ndarray,
) -> dict[int, np.ndarray]:
    """The flags for each flow's outcome. Counts and TCP flags are -1 where the source does not give them."""
    src_port = numbers(batch, "src_port", -1, "i4")
    sent, received = numbers(batch, "src_flags", -1, "i4"), numbers(batch, "dst_flags", -1, "i4")
    flagged = (sent > 0) | (received > 0)
    sent, received = sent.clip(0), received.clip(0)
    tcp = protocol == TCP
    # A source that counts no packets at all cannot say that a server was silent.
    silent = (dst_packets <= 0) & (dst_bytes <= 0) & (received == 0) & ((src_packets >= 0) | (dst_bytes == 0) | flagged)

    payload = src_bytes.clip(0) + dst_bytes.clip(0)
    packets = src_packets.clip(0) + dst_packets.clip(0)
    pushed = (sent | received) & (PSH | ACK) == PSH | ACK
    pushed &= (sent & ACK != 0) | (received & PSH != 0)
    likely = np.where(flagged, pushed, packets > 6)
    talked = np.where(tcp, (payload > _SLACK_PER_PACKET * packets) | likely & ((payload > 0) | (src_bytes < 0)), True)

    # Data in a bare SYN is padding, not a conversation.
    bare_syn = sent & (SYN | ACK) == SYN
    talked &= ~(bare_syn & (dst_bytes <= 0))

    opened = tcp & (~flagged | ((sent | received) & SYN != 0) | (src_packets == 0) & (received & RST != 0))
    # The client's own ACK shows a completed handshake even where the server's side is not seen.
    handshake_done = np.where(flagged, sent & (SYN | ACK) == SYN | ACK, (src_packets >= 3) & (dst_packets >= 2))
    handshake_done |= (src_packets == 0) & (received & SYN != 0) & (received & ~(SYN | ACK) != 0)
    lone = silent & (src_packets == 1) & opened
    counted = flagged | (src_packets >= 0) | (src_bytes >= 0)
    failed = np.where(tcp, counted & ~talked & ~handshake_done | lone, silent & (src_packets <= 10))

    icmp = (protocol == ICMP) | (protocol == ICMPV6)
    # Most sources give the ICMP type as the source port; NetFlow packs it into the destination port.
    icmp_type = np.where(src_port > 0, src_port, port >> 8)
    ping = icmp & np.where(protocol == ICMP, np.isin(icmp_type, _ICMP_REQUESTS), icmp_type == _ICMPV6_REQUEST)
    from_service = (src_port > 0) & ((src_port < 1024) & (port >= 1024) | (src_port < EPHEMERAL) & (port >= EPHEMERAL))
    # A scanner may send from a service's port to pass firewalls. Its datagrams are too short to be answers.
    from_service &= ~((protocol == UDP) & (src_bytes >= 0) & (src_bytes < 28 * src_packets))
    reset_only = (sent & RST != 0) & (sent & SYN == 0) & ~talked
    reply = silent & (from_service & ~bare_syn & (protocol != ARP) | reset_only)
    unsolicited = (src_packets == 0) & (dst_packets > 0) | (sent & ~ACK == RST) & (received == SYN | ACK)
    service = np.where(unsolicited, port, src_port)
    amplified = (protocol == UDP) & (silent | unsolicited) & _IS_AMPLIFIER[service.clip(0, 65536)]
    # Ordinary DNS answers reach several hundred bytes.
    amplified &= (payload >= 100 * packets) & ((service != 53) | (payload >= 1000))
    return {
        FlowFlag.UNSOLICITED: unsolicited,
        FlowFlag.AMPLIFIED: amplified,
        FlowFlag.OPENED: opened,
        FlowFlag.TALKED: talked,
        FlowFlag.FAILED: failed,
        FlowFlag.SILENT: silent,
        FlowFlag.UNSERVED: dst_bytes == 0,
        FlowFlag.REFUSED: failed & tcp & ~silent & (received & SYN == 0),
        FlowFlag.REPLY: np.where(icmp, ~ping & (icmp_type > 0), reply),
        FlowFlag.PING: ping,
        FlowFlag.CLOSED: sent & FIN != 0,
    }
