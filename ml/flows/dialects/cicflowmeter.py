"""CICFlowMeter after CICIDS2017. Every version keeps the 2017 names here, so that only the meanings differ."""

from ml.flows.dialects import define
from ml.flows.dialects.cicids2017 import FLAG_HELD, MICROSECONDS, ROWS

IDS2018, CORRECTED, JAVA = "cicids2018", "cic-corrected", "cic-java"
PYTHON, PYTHON_MICROSECONDS = "cic-python", "cic-python-us"

_COUNTED_FLAGS = {f"{flag} Flag Count": f"Packets with {flag.replace('CWE', 'CWR')}" for flag in FLAG_HELD}
_REPAIRED = _COUNTED_FLAGS | {
    **{
        f"{short} {flag} Flags": f"{long} packets with {flag}"
        for short, long in (("Fwd", "Forward"), ("Bwd", "Backward"))
        for flag in ("PSH", "URG")
    },
    "Packet Length Mean": "Mean payload of all packets",
    "Packet Length Std": "Standard deviation of the payload of all packets",
    "Packet Length Variance": "Variance of the payload of all packets",
    "Average Packet Size": "Payload per packet",
    "Down/Up Ratio": "Backward packets for each forward packet",
    "Init_Win_bytes_backward": "First backward TCP window",
}
_ADDED = [
    ("Fwd RST Flags", "packets", "Forward packets with RST"),
    ("Bwd RST Flags", "packets", "Backward packets with RST"),
    ("ICMP Code", "", "ICMP code; -1 for other protocols"),
    ("ICMP Type", "", "ICMP type; -1 for other protocols"),
    ("Total TCP Flow Time", MICROSECONDS, "Length of the whole TCP connection, across timeouts"),
]


def _reworded(meanings: dict[str, str]) -> list[tuple[str, str, str]]:
    return [(name, unit, meanings.get(name, meaning)) for name, unit, meaning in ROWS]


def _python(time_unit: str) -> list[tuple[str, str, str]]:
    """The Python port measures whole frames, and IP headers in place of transport headers."""
    return [
        (
            name,
            time_unit if unit == MICROSECONDS else unit,
            meaning.replace("payload", "frame size")
            .replace("Payload", "Frame bytes")
            .replace("Transport", "IP")
            .replace("transport", "IP"),
        )
        for name, unit, meaning in _reworded(_REPAIRED)
    ]


COLUMNS = (
    define(IDS2018, ROWS)
    | define(JAVA, _reworded(_COUNTED_FLAGS))
    | define(CORRECTED, _reworded(_REPAIRED) + _ADDED)
    | define(PYTHON, _python("s"))
    | define(PYTHON_MICROSECONDS, _python(MICROSECONDS))
)
