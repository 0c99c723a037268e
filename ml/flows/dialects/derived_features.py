"""Features that follow from the core columns, and so mean the same for every source."""

import pyarrow as pa

from ml.flows.table import Column

_PACKETS, _BYTES = ("src_packets", "dst_packets"), ("src_bytes", "dst_bytes")

# Name, unit, meaning, the columns summed in the numerator and those summed in the denominator.
_FEATURES: list[tuple[str, str, str, tuple[str, ...], tuple[str, ...]]] = [
    ("total_packets", "packets", "Packets in both directions", _PACKETS, ()),
    ("total_bytes", "bytes", "Payload in both directions", _BYTES, ()),
    ("src_mean_length", "bytes", "Mean payload of the client's packets", ("src_bytes",), ("src_packets",)),
    ("dst_mean_length", "bytes", "Mean payload of the server's packets", ("dst_bytes",), ("dst_packets",)),
    ("bytes_per_packet", "bytes", "Mean payload of all packets", _BYTES, _PACKETS),
    ("packet_rate", "packets/s", "Packets per second in both directions", _PACKETS, ("duration",)),
    ("byte_rate", "bytes/s", "Payload per second in both directions", _BYTES, ("duration",)),
    ("src_packet_rate", "packets/s", "Packets per second from the client", ("src_packets",), ("duration",)),
    ("dst_packet_rate", "packets/s", "Packets per second from the server", ("dst_packets",), ("duration",)),
]

DERIVED = {name: Column(name, pa.float64(), unit, meaning) for name, unit, meaning, _, _ in _FEATURES}
FORMULAS = {name: (above, below) for name, _, _, above, below in _FEATURES}
