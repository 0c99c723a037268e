"""What a detector can need of a source. Each need gives the reason why a source does not meet it, or None."""

from collections.abc import Callable

from ml.flows.coverage import Coverage

Need = Callable[[Coverage], str | None]


def every_packet(source: Coverage) -> str | None:
    return f"it is sampled, 1 packet in {source.sampling:,}" if source.sampling > 1 else None


def outcomes(source: Coverage) -> str | None:
    shown = source.tcp_flags or source.packets or (source.both_directions and source.sizes != "none")
    return None if shown else "it does not show whether a connection succeeded"


def replies(source: Coverage) -> str | None:
    return None if source.both_directions else "it shows only one direction"


def sizes(source: Coverage) -> str | None:
    return "it gives no sizes" if source.sizes == "none" else None


def packets(source: Coverage) -> str | None:
    return None if source.packets else "it does not count packets"


def starts(source: Coverage) -> str | None:
    return None if source.starts else "it does not tell a new connection from the rest of an old one"


def durations(source: Coverage) -> str | None:
    return None if source.durations else "it does not give connections' durations"
