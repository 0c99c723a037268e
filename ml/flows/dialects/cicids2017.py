"""The published CICIDS2017 columns, bugs included. CICDDoS2019 was made by the same rules."""

from ml.flows.dialects import define

DIALECT = "cicids2017"
MICROSECONDS = "µs"

_STATISTICS = {
    "Max": "Largest",
    "Min": "Smallest",
    "Mean": "Mean",
    "Std": "Standard deviation of the",
    "Total": "Total",
}
_SIDES = {"Fwd": "forward", "Bwd": "backward"}
# The flag that each "Flag Count" column really holds: values were written in another order than the header.
FLAG_HELD = {
    "FIN": "RST",
    "SYN": "PSH",
    "RST": "ECE",
    "PSH": "SYN",
    "ACK": "ACK",
    "URG": "FIN",
    "CWE": "URG",
    "ECE": "CWR",
}


def _statistics(prefix: str, which: str, unit: str, subject: str) -> list[tuple[str, str, str]]:
    return [(f"{prefix} {name}", unit, f"{_STATISTICS[name]} {subject}") for name in which.split()]


def _each_way(name: str, unit: str, meaning: str) -> list[tuple[str, str, str]]:
    return [(name.format(short), unit, meaning.format(long)) for short, long in _SIDES.items()]


ROWS = [
    ("Destination Port", "", "Port that the first packet went to"),
    ("Flow Duration", MICROSECONDS, "Time from the first packet to the last"),
    ("Total Fwd Packets", "packets", "Packets sent forward, the way of the first packet"),
    ("Total Backward Packets", "packets", "Packets sent backward"),
    *_each_way("Total Length of {} Packets", "bytes", "Payload sent {}"),
    *_statistics("Fwd Packet Length", "Max Min Mean Std", "bytes", "payload of a forward packet"),
    *_statistics("Bwd Packet Length", "Max Min Mean Std", "bytes", "payload of a backward packet"),
    ("Flow Bytes/s", "bytes/s", "Payload per second in both directions"),
    ("Flow Packets/s", "packets/s", "Packets per second in both directions"),
    *_statistics("Flow IAT", "Mean Std Max Min", MICROSECONDS, "gap between packets"),
    *_statistics("Fwd IAT", "Total Mean Std Max Min", MICROSECONDS, "gap between forward packets"),
    *_statistics("Bwd IAT", "Total Mean Std Max Min", MICROSECONDS, "gap between backward packets"),
    *_each_way("{} PSH Flags", "", "Whether the first packet went {} with PSH"),
    *_each_way("{} URG Flags", "", "Whether the first packet went {} with URG"),
    *_each_way("{} Header Length", "bytes", "Transport headers sent {}"),
    *_each_way("{} Packets/s", "packets/s", "Packets per second sent {}"),
    ("Min Packet Length", "bytes", "Smallest payload of any packet"),
    ("Max Packet Length", "bytes", "Largest payload of any packet"),
    *_statistics("Packet Length", "Mean Std", "bytes", "payload, with the first packet counted twice"),
    ("Packet Length Variance", "bytes²", "Variance of the payload, with the first packet counted twice"),
    *((f"{said} Flag Count", "", f"Whether the first packet had {held}") for said, held in FLAG_HELD.items()),
    ("Down/Up Ratio", "", "Backward packets for each forward packet, rounded down"),
    ("Average Packet Size", "bytes", "Payload per packet, with the first packet's added twice"),
    *_each_way("Avg {} Segment Size", "bytes", "Mean payload of a {} packet"),
    *(
        (f"{short} Avg {name}", unit, f"{meaning} in a {long} bulk transfer")
        for short, long in _SIDES.items()
        for name, unit, meaning in (
            ("Bytes/Bulk", "bytes", "Mean payload"),
            ("Packets/Bulk", "packets", "Mean number of packets"),
            ("Bulk Rate", "bytes/s", "Payload per second"),
        )
    ),
    *(
        (f"Subflow {short} {name}", name.lower(), f"{name} sent {long} per subflow")
        for short, long in _SIDES.items()
        for name in ("Packets", "Bytes")
    ),
    ("Init_Win_bytes_forward", "bytes", "TCP window of the first packet"),
    ("Init_Win_bytes_backward", "bytes", "TCP window of the last backward packet"),
    ("act_data_pkt_fwd", "packets", "Forward packets with payload, after the first"),
    ("min_seg_size_forward", "bytes", "Smallest forward transport header"),
    *_statistics("Active", "Mean Std Max Min", MICROSECONDS, "burst of activity before a pause"),
    *_statistics("Idle", "Mean Std Max Min", MICROSECONDS, "pause of over five seconds"),
]

COLUMNS = define(DIALECT, ROWS)
