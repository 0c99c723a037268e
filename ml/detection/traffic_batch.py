"""The next part of a stream, as detectors see it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from ml.events.table import SCHEMA
from ml.flows.addresses import HOME, AddressCodec
from ml.flows.coverage import Coverage
from ml.flows.records import connection_keys, numbers

_NO_EVENTS = pa.table([pa.nulls(0, kind) for kind in SCHEMA.types], schema=SCHEMA)


class Events:
    """Rows of `ml.events.table` in time order, with their hosts as `ml.flows.records` numbers them."""

    def __init__(self, table: pa.Table, addresses: AddressCodec) -> None:
        self.table, self._addresses = table, addresses
        self._by_kind: dict[str, Events] = {}

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        return self.table[column]

    def of(self, kind: str) -> "Events":
        if kind not in self._by_kind:
            self._by_kind[kind] = self.where(self.are(kind)) if len(self) else self
        return self._by_kind[kind]

    def are(self, *kinds: str) -> np.ndarray:
        """Which events are of one of these kinds."""
        present, places = self._kinds
        return np.array([kind in kinds for kind in present], bool).take(places)

    def where(self, chosen: pa.ChunkedArray | np.ndarray) -> "Events":
        mask = chosen if isinstance(chosen, np.ndarray) else chosen.fill_null(False).to_numpy(zero_copy_only=False)
        if not len(places := np.flatnonzero(mask)):
            return Events(_NO_EVENTS, self._addresses)
        part = Events(self.table.filter(chosen), self._addresses)
        # What is known of these events need not be worked out again.
        if "_hosts" in vars(self):
            part._hosts = [(hosts[places], homes[places]) for hosts, homes in self._hosts]
        if "connection" in vars(self):
            part.connection = self.connection[places]
        return part

    @cached_property
    def _kinds(self) -> tuple[list[str | None], np.ndarray]:
        return _encoded(self["kind"])

    def texts(self, column: str) -> np.ndarray:
        """A text column as an array of `str` and None, in which equal values are one object."""
        distinct, places = _encoded(self[column])
        return np.array(distinct, object).take(places)

    @cached_property
    def seconds(self) -> np.ndarray:
        return numbers(self.table, "time", np.nan, "f8") / 1e6

    @cached_property
    def _hosts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self._addresses.encode(self[side]) for side in ("src_ip", "dst_ip")]

    @property
    def src(self) -> np.ndarray:
        return self._hosts[0][0]

    @property
    def dst(self) -> np.ndarray:
        return self._hosts[1][0]

    @property
    def from_home(self) -> np.ndarray:
        return self._hosts[0][1] & HOME != 0

    @property
    def to_home(self) -> np.ndarray:
        return self._hosts[1][1] & HOME != 0

    @cached_property
    def port(self) -> np.ndarray:
        return numbers(self.table, "dst_port", -1, "i4")

    @cached_property
    def connection(self) -> np.ndarray:
        """Equal to the `connection` of the flow that carried each event."""
        return connection_keys(self.table, self.src, self.dst)


def _encoded(column: pa.ChunkedArray) -> tuple[list[str | None], np.ndarray]:
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


@dataclass(frozen=True)
class FlowNames:
    """What events have said about some flows. Each array has a `str` or None for each flow."""

    name: np.ndarray
    """From the flow's own handshake or request, or else from the DNS answer that led to it."""
    service: np.ndarray
    """The protocol that its content shows."""
    looked_up: np.ndarray
    """Whether a DNS answer to any host had given the server's address."""

    @classmethod
    def unknown(cls, flows: int) -> "FlowNames":
        return cls(np.full(flows, None), np.full(flows, None), np.zeros(flows, bool))


@dataclass(frozen=True)
class Traffic:
    flows: np.ndarray
    """`ml.flows.records.RECORD`s with hosts and times, in order of their ends. `row` identifies a flow. Live, a flow
    may come several times as a snapshot before it ends, always with the same negative `row`."""
    now: float
    """The time that the traffic has reached. State must expire by this, never by one record's time."""
    addresses: AddressCodec = field(default_factory=lambda: AddressCodec([]))
    events: Events = field(default_factory=lambda: Events(_NO_EVENTS, AddressCodec([])))
    """Those since the last part. A flow's events come no later than the flow."""
    names: FlowNames = field(default_factory=lambda: FlowNames.unknown(0))
    coverage: Coverage = field(default_factory=Coverage)
    last: bool = False
    """Whether a file ends here. A live stream never does."""
