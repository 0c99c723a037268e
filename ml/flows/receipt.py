"""The receipt: a summary of what was read and skipped."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from ml.flows.coverage import Coverage

SYNTHETIC_FILES = ("synthetic-today.pcap", "synthetic-yesterday.parquet")
"""The names of the demo's files, which mark their flows as synthetic."""


@dataclass
class Receipt:
    """What a source held. Every record or packet is either in a flow or counted in `skipped`."""

    format: str = ""
    dialect: str = ""
    flows: int = 0
    joined: int = 0
    """Records that became part of another record's flow. With `flows` and `skipped`, that is every record."""
    packets: int | None = None
    events: Counter[str] | None = None
    """By kind, where events were asked for."""
    local_addresses: list[str] | None = None
    """Addresses that the source itself calls local, where events were asked for. There may be more."""
    home_networks: list[str] | None = None
    """The site's own networks, where a baseline is learnt from the flows."""
    classes: Counter[str] = field(default_factory=Counter)
    groups: dict[str, str | None] = field(default_factory=dict)
    """Each class's group; None for one that counts as unlabelled."""
    skipped: Counter[str] = field(default_factory=Counter)
    first_time: str | None = None
    last_time: str | None = None
    """ISO 8601, in UTC."""
    spellings: dict[str, str] = field(default_factory=dict)
    """Flow table column to its name as the file spells it."""
    notes: list[str] = field(default_factory=list)
    """Whole sentences about anything repaired, assumed or cut off."""
    synthetic: bool = False
    coverage: Coverage = field(default_factory=Coverage)

    def as_json(self) -> dict[str, Any]:
        known = {name: value for name, value in vars(self).items() if value is not None}
        return known | {"coverage": self.coverage.as_json()}


class FlowStream(Protocol):
    """Batches of the flow table, to be iterated once.

    The receipt's format, dialect and spellings are known once the first batch has come, and its counts at the end.
    """

    receipt: Receipt

    def __iter__(self) -> Iterator[pa.Table]: ...

    @property
    def fraction_read(self) -> float:
        """How much of the input has been consumed, from 0 to 1."""
        ...


@runtime_checkable
class EventStream(FlowStream, Protocol):
    """A stream whose source may also hold events."""

    def take_events(self) -> pa.Table:
        """The events found since the last call, if they were asked for. Call it after each batch, and at the end."""
        ...
