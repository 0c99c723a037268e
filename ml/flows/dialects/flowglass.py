"""The columns of the meter's standard profile."""

from collections.abc import Iterator

from ml.flows.dialects import define

DIALECT = "flowglass"
SIDES = {"src": "client", "dst": "server"}
COUNTED_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg")
_STATISTICS = {"min": "Smallest", "max": "Largest", "mean": "Mean", "std": "Standard deviation of the"}


def _statistics(name: str, unit: str, subject: str) -> Iterator[tuple[str, str, str]]:
    return ((f"{name}_{statistic}", unit, f"{words} {subject}") for statistic, words in _STATISTICS.items())


def _definitions() -> Iterator[tuple[str, str, str]]:
    yield from _statistics("length", "bytes", "payload of a packet")
    yield from _statistics("gap", "s", "time between packets")
    yield from _statistics("active", "s", "length of a burst, which a pause of over 5 s ends")
    yield from _statistics("idle", "s", "pause of over 5 s")
    yield "idle_count", "pauses", "Pauses of over 5 s"
    for side, host in SIDES.items():
        yield from _statistics(f"{side}_length", "bytes", f"payload of a packet from the {host}")
        yield from _statistics(f"{side}_gap", "s", f"time between packets from the {host}")
        yield f"{side}_data_packets", "packets", f"Packets with a payload from the {host}"
        yield f"{side}_header_bytes", "bytes", f"Transport headers sent by the {host}"
        for flag in COUNTED_FLAGS:
            yield f"{side}_{flag}_packets", "packets", f"Packets from the {host} with the {flag.upper()} flag"
        yield f"{side}_first_window", "bytes", f"Unscaled TCP window in the {host}'s first packet"
        yield f"{side}_ttl_min", "hops", f"Lowest time to live from the {host}"
        yield f"{side}_ttl_max", "hops", f"Highest time to live from the {host}"


COLUMNS = define(DIALECT, _definitions())
