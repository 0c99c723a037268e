"""What a source can show of the traffic, so that detectors never take a missing field for evidence."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import pyarrow as pa

METADATA_KEY = b"flowglass.coverage"
_SIZES = ("none", "estimated", "exact")


@dataclass(frozen=True)
class Coverage:
    """The defaults are those of a packet capture."""

    sampling: int = 1
    """One packet in this many was seen."""
    tcp_flags: bool = True
    """Whether each side's TCP flags are given, or a state from which they follow."""
    both_directions: bool = True
    """Whether the server's side is reported, so that its absence means that the server was silent."""
    packets: bool = True
    """Whether packets are counted."""
    sizes: Literal["exact", "estimated", "none"] = "exact"
    """How well the payload is known. It is estimated where the source counts headers too."""
    time_resolution: float = 1e-6
    """How far, in seconds, a flow's start may be from the true one."""
    starts: bool = True
    """Whether a new connection can be told from the rest of an old one."""
    durations: bool = True
    """Whether a flow's duration is that of its connection."""
    arp: bool = True
    """Whether ARP is reported. A sweep of the sender's own subnet shows in little else."""

    def shared_with(self, other: Self) -> Self:
        """What both sources can show."""
        return replace(
            self,
            sampling=max(self.sampling, other.sampling),
            sizes=min(self.sizes, other.sizes, key=_SIZES.index),
            time_resolution=max(self.time_resolution, other.time_resolution),
            **{name: value and getattr(other, name) for name, value in vars(self).items() if isinstance(value, bool)},
        )

    def limited_to(self, columns: Collection[str]) -> Self:
        """Without what a table of only these columns cannot hold."""
        return replace(
            self,
            tcp_flags=self.tcp_flags and "src_flags" in columns,
            both_directions=self.both_directions and any(f"dst_{n}" in columns for n in ("packets", "bytes", "flags")),
            packets=self.packets and "src_packets" in columns,
            sizes=self.sizes if "src_bytes" in columns else "none",
            durations=self.durations and "duration" in columns,
        )

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stated: Any) -> Self:
        """A remote sensor may have written it, so a value of the wrong type or range gives way to the default."""
        valid = {
            "sampling": lambda value: type(value) is int and 1 <= value < 2**32,
            "sizes": lambda value: value in _SIZES,
            "time_resolution": lambda value: type(value) in (int, float) and 0 <= value <= 86_400,
        }
        given = stated.items() if isinstance(stated, dict) else ()
        known = {name: value for name, value in given if name in cls.__dataclass_fields__}
        return cls(**{n: v for n, v in known.items() if (valid[n](v) if n in valid else isinstance(v, bool))})

    @classmethod
    def of(cls, schema: pa.Schema) -> Self:
        """The coverage that travels with a batch or a stored flow table."""
        with suppress(ValueError, RecursionError):
            return cls.from_json(json.loads((schema.metadata or {}).get(METADATA_KEY, b"{}")))
        return cls()

    def stamped(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata({**(schema.metadata or {}), METADATA_KEY: json.dumps(self.as_json()).encode()})
