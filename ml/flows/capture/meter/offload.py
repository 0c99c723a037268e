"""Tell how a segment was cut on the wire, where the capturing host's interface cuts (TSO, GSO) or joins (GRO) them."""

from ml.flows.table import SYN, TCP, UDP
from ml.runtime.jit import Record, int64, step

_ETHERNET_MTU, _LARGEST_JUMBO = 1500, 9216
_JUMBO_MTUS = (8500, 8896, 8950, 9000, 9001, _LARGEST_JUMBO)
_SMALLEST_MSS = 536  # Every host accepts this much, so a forged smaller one cannot multiply packets.


@step
def wire_payload(flow: Record, packet: Record, backward: bool) -> int:
    """The payload of each full packet that this one stands for: all of its own, if it was on the wire as it is."""
    key, payload = packet.key, packet.payload
    sender, receiver = (flow.dst, flow.src) if backward else (flow.src, flow.dst)
    if packet.flags & SYN and packet.segment_size:
        sender.mss = max(int64(packet.segment_size), _SMALLEST_MSS)
    if payload <= _SMALLEST_MSS or packet.datagram or packet.carrier or _stays_on_host(key):
        return payload
    headers = int64(packet.ip_header) + int64(packet.header)
    size, ordinary = headers + payload, max(_ETHERNET_MTU - headers, _SMALLEST_MSS)
    if key.protocol == UDP:
        if packet.segment_size:
            return int64(packet.segment_size)
        return ordinary if size > _LARGEST_JUMBO else payload
    if key.protocol != TCP:
        return payload
    # An MSS does not allow for options.
    options = min(headers - (40 if key.version == 4 else 60), _SMALLEST_MSS // 2)
    own, peers = int64(sender.mss), int64(receiver.mss)
    if not own and not peers and size in _JUMBO_MTUS:
        own = sender.mss = payload + options
    if size <= _ETHERNET_MTU and (not peers or payload <= peers):
        # A firewall may have lowered the sender's own MSS before it was captured, so that proves nothing here.
        return payload
    return min(payload, min(own or peers, peers or own) - options if own or peers else ordinary)


@step
def _stays_on_host(key: Record) -> bool:
    """Loopback has no wire, and carries up to 64 KB in a packet."""
    to_itself = key.src_low == key.dst_low and key.src_high == key.dst_high
    return to_itself or (key.version == 4 and key.dst_low >> 24 == 127)
