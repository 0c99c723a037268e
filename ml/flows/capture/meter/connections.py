"""Where a standard flow begins and ends, and which side is its client."""

import numpy as np

from ml.flows.capture.decode.duplicates import is_to_group
from ml.flows.capture.meter import timers
from ml.flows.capture.records import CLIENT, FINISHED, OPEN, RESET, SERVER, UNKNOWN_SIDE
from ml.flows.table import ACK, ARP, FIN, ICMP, ICMPV6, RST, SYN, TCP
from ml.runtime.byte_buffers import mix
from ml.runtime.jit import Record, int64, step

KNOWN_SERVERS = 1 << 14
_KNOWN, _SYSTEM, _REGISTERED, _EPHEMERAL = range(4)
_PORT_RANK = np.full(1 << 16, _EPHEMERAL, np.uint8)
_PORT_RANK[:32768] = _REGISTERED
_PORT_RANK[:1024] = _SYSTEM
_PORT_RANK[[21, 22, 23, 25, 53, 80, 88, 110, 111, 123, 135, 139, 143, 161, 179, 389, 443, 445, 465, 514]] = _KNOWN
_PORT_RANK[[587, 636, 853, 993, 995, 1194, 1433, 1521, 1883, 2049, 3128, 3306, 3389, 3478, 5060, 5222, 5432]] = _KNOWN
_PORT_RANK[[5672, 5900, 6379, 6443, 6667, 8000, 8080, 8443, 8883, 9092, 9200, 11211, 27017]] = _KNOWN


@step
def comes_from_server(packet: Record) -> bool:
    """Whether the first packet seen of a flow was sent by its server. Ports decide only where nothing else does."""
    key = packet.key
    if is_to_group(key):  # A multicast or broadcast address starts nothing.
        return False
    if key.protocol in (ICMP, ICMPV6, ARP):
        return packet.reply
    if packet.flags & SYN:
        return packet.flags & ACK != 0
    if key.protocol == TCP and not packet.flags & (ACK | RST):  # No connection sends this; FIN and Xmas probes do.
        return False
    if packet.sender != UNKNOWN_SIDE:
        return packet.sender == SERVER
    sender, receiver = _PORT_RANK[key.src_port], _PORT_RANK[key.dst_port]
    if key.protocol != TCP:
        return sender <= _SYSTEM and receiver > sender and key.dst_port >= 1024
    if sender != receiver:
        return sender < receiver
    return packet.flags & RST != 0 or (sender != _EPHEMERAL and key.src_port < key.dst_port)


@step
def recall_server(packet: Record, servers: np.ndarray) -> None:
    """Remember the end that accepts a connection, and use that for its connections whose handshakes were missed."""
    key = packet.key
    if key.protocol != TCP or packet.sender != UNKNOWN_SIDE:
        return
    sender = mix(mix(mix(1, key.src_high), key.src_low), int64(key.src_port))
    receiver = mix(mix(mix(1, key.dst_high), key.dst_low), int64(key.dst_port))
    if packet.flags & SYN:
        if packet.flags & ACK:
            servers[sender % KNOWN_SERVERS] = sender
    elif (servers[sender % KNOWN_SERVERS] == sender) != (servers[receiver % KNOWN_SERVERS] == receiver):
        packet.sender = SERVER if servers[sender % KNOWN_SERVERS] == sender else CLIENT


@step
def opens_new_connection(flow: Record, packet: Record, from_server: bool) -> bool:
    """Whether a packet opens a new connection between the same ports."""
    if packet.flags & (SYN | ACK) != SYN:
        return False
    if flow.reason != OPEN:
        return True
    sender, receiver = (flow.dst, flow.src) if from_server else (flow.src, flow.dst)
    if sender.length.count == 0:  # Both ends opened at once, or the answer was captured first.
        return receiver.syn == 0
    return sender.syn == 0 or sender.first_sequence != packet.sequence


@step
def update_state(flow: Record, packet: Record) -> int:
    """Record whether the flow has closed, and return the timer queue that expires it."""
    if flow.key.protocol != TCP:
        return timers.CONNECTIONLESS
    either = flow.src.flags | flow.dst.flags
    if flow.reason == OPEN:
        if either & RST:
            flow.reason = RESET
        elif flow.src.flags & flow.dst.flags & FIN:
            flow.reason = FINISHED
    if flow.reason != OPEN:
        # Until the last FIN is acknowledged, retransmissions may follow many seconds apart.
        return timers.CONNECTIONLESS if packet.flags & FIN and not either & RST else timers.CLOSING
    return timers.ESTABLISHED if flow.src.ack or flow.dst.ack > flow.dst.syn else timers.OPENING
