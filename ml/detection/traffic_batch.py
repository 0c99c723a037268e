"""The next part of a stream, as detectors see it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.events.table import EVENT_COLUMNS, no_events
from ml.flows.addresses import HOME, AddressCodec
from ml.flows.coverage import Coverage
from ml.flows.hash_keys import key_of, number
from ml.flows.records import connection_keys, numbers

_IN_EVERY_KIND = ("kind", "name")


class _EventColumns:
    """A table of events, and what has been worked out from its columns. All parts of it share that work."""

    def __init__(self, table: pa.Table, addresses: AddressCodec) -> None:
        self.table, self.addresses = table, addresses
        self._arrays: dict[str, pa.Array] = {}
        self._encoded: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def is_null(self, column: str) -> bool:
        return self.table.schema.get_field_index(column) < 0 or self.table[column].null_count == len(self.table)

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        if self.is_null(column):
            return pa.chunked_array([pa.nulls(len(self.table), EVENT_COLUMNS[column].type)])
        return self.table[column]

    def array(self, column: str) -> pa.Array:
        if column not in self._arrays:
            self._arrays[column] = self[column].combine_chunks()
        return self._arrays[column]

    def encoded(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        if column not in self._encoded:
            self._encoded[column] = encoded_texts(self[column])
        return self._encoded[column]

    @cached_property
    def seconds(self) -> np.ndarray:
        return numbers(self.table, "time", np.nan, "f8") / 1e6

    @cached_property
    def hosts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.addresses.encode(self.array(side)) for side in ("src_ip", "dst_ip")]

    @cached_property
    def port(self) -> np.ndarray:
        return numbers(self.table, "dst_port", -1, "i4")

    @cached_property
    def connection(self) -> np.ndarray:
        return connection_keys(self.table, self.hosts[0][0], self.hosts[1][0])

    @cached_property
    def answers(self) -> tuple[np.ndarray, np.ndarray]:
        """All answers end to end, as numbered addresses or 0, and where each event's begin."""
        # Answers repeat, so each distinct one is read once.
        encoded = pc.list_flatten(self["answers"]).dictionary_encode("encode").combine_chunks()
        is_address = pc.match_substring_regex(encoded.dictionary, r"^[0-9.]+$|:")
        hosts = self.addresses.encode(pc.if_else(is_address, encoded.dictionary, None))[0]
        sizes = pc.list_value_length(self["answers"]).fill_null(0).to_numpy()
        return hosts.take(encoded.indices.to_numpy()), np.append(0, np.cumsum(sizes))


class Events:
    """Rows of `ml.events.table` in time order, with their hosts as `ml.flows.records` numbers them.

    `order` is that of a table that is not in time order itself. A column is copied only when it is asked for.
    """

    def __init__(self, table: pa.Table, addresses: AddressCodec, order: np.ndarray | None = None) -> None:
        self._select(_EventColumns(table, addresses), np.arange(len(table)) if order is None else order)

    def _select(self, columns: _EventColumns, places: np.ndarray) -> "Events":
        self._columns, self._places = columns, places
        self._taken: dict[str, pa.ChunkedArray] = {}
        self._by_kind: dict[str, Events] = {}
        return self

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        if column not in self._taken:
            if not len(self) or self._columns.is_null(column):
                values = pa.nulls(len(self), EVENT_COLUMNS[column].type)
            else:
                values = self._columns.array(column).take(self._places)
            self._taken[column] = pa.chunked_array([values])
        return self._taken[column]

    def prepared(self) -> "Events":
        """The same, with what every detector asks for worked out, so that a thread can do that beforehand."""
        _ = self._columns.encoded("name"), self._columns.connection, self._columns.answers, self.seconds
        for kind in self.kinds:
            self.of(kind)
        return self

    def detached(self) -> "Events":
        """A copy that does not keep the whole table in memory."""
        kept = np.zeros(len(self._columns.table), bool)
        kept[self._places] = True
        order = (np.cumsum(kept) - 1).take(self._places)
        return Events(self._columns.table.filter(kept), self._columns.addresses, order)

    @property
    def kinds(self) -> list[str]:
        """Those of the table that these events are from."""
        return [kind for kind in self._columns.encoded("kind")[0] if kind]

    def of(self, kind: str) -> "Events":
        if kind not in self._by_kind:
            self._by_kind[kind] = self.where(self.are(kind)) if kind in self.kinds else self._part(self._places[:0])
        return self._by_kind[kind]

    def are(self, *kinds: str) -> np.ndarray:
        """Which events are of one of these kinds."""
        return np.array([kind in kinds for kind in self._columns.encoded("kind")[0]], bool).take(self._kinds)

    def have(self, column: str, *values: str | None) -> np.ndarray:
        """Which events have one of these values in a text column."""
        return pc.is_in(self._columns[column], pa.array(values, pa.string())).to_numpy().take(self._places)

    def where(self, chosen: pa.ChunkedArray | np.ndarray) -> "Events":
        mask = chosen if isinstance(chosen, np.ndarray) else chosen.fill_null(False).to_numpy(zero_copy_only=False)
        return self._part(self._places.compress(mask))

    def take(self, places: np.ndarray) -> "Events":
        return self._part(self._places.take(places))

    def _part(self, places: np.ndarray) -> "Events":
        return Events.__new__(Events)._select(self._columns, places)

    @cached_property
    def _kinds(self) -> np.ndarray:
        return self._columns.encoded("kind")[1].take(self._places)

    def encoded(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """A text column as `encoded_texts` gives it."""
        if column not in _IN_EVERY_KIND:
            return encoded_texts(self[column])
        distinct, codes = self._columns.encoded(column)
        used = np.zeros(len(distinct), bool)
        used[codes := codes.take(self._places)] = True
        return (distinct, codes) if used.all() else (distinct[used], (np.cumsum(used) - 1).take(codes))

    def texts(self, column: str) -> np.ndarray:
        """A text column as an array of `str` and None, in which equal values are one object."""
        distinct, codes = self.encoded(column)
        return distinct.take(codes)

    def answered_addresses(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbered addresses in the events' answers, and for each the place of its event."""
        hosts, bounds = self._columns.answers
        sizes = np.diff(bounds).take(self._places)
        owners = np.repeat(np.arange(len(self)), sizes)
        hosts = hosts.take((bounds.take(self._places) - np.cumsum(sizes) + sizes).take(owners) + np.arange(len(owners)))
        return hosts.compress(hosts != 0), owners.compress(hosts != 0)

    @cached_property
    def seconds(self) -> np.ndarray:
        return self._columns.seconds.take(self._places)

    @cached_property
    def src(self) -> np.ndarray:
        return self._columns.hosts[0][0].take(self._places)

    @cached_property
    def dst(self) -> np.ndarray:
        return self._columns.hosts[1][0].take(self._places)

    @property
    def from_home(self) -> np.ndarray:
        return self._columns.hosts[0][1].take(self._places) & HOME != 0

    @property
    def to_home(self) -> np.ndarray:
        return self._columns.hosts[1][1].take(self._places) & HOME != 0

    @cached_property
    def port(self) -> np.ndarray:
        return self._columns.port.take(self._places)

    @cached_property
    def connection(self) -> np.ndarray:
        """Equal to the `connection` of the flow that carried each event."""
        return self._columns.connection.take(self._places)


def encoded_texts(values: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, `str` or None, and each value's place among those."""
    encoded = values.dictionary_encode("encode").combine_chunks()
    return encoded.dictionary.to_numpy(zero_copy_only=False), encoded.indices.to_numpy()


def distinct_objects(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An array's distinct objects, and each value's place among them. Identities compare quicker than texts."""
    codes, count = number(key_of(np.frombuffer(values.tobytes(), np.uintp)), 0)
    places = np.empty(count, np.int64)
    places[codes] = np.arange(len(codes))
    return values.take(places), codes


@dataclass(frozen=True)
class FlowNames:
    """What events have said about some flows. Each array has a `str` or None for each flow."""

    name: np.ndarray
    """From the flow's own handshake or request, or else from the DNS answer that led to it."""
    service: np.ndarray
    """The protocol that its content shows."""
    client_software: np.ndarray
    """The client's TLS fingerprint, user agent or SSH banner."""
    looked_up: np.ndarray
    """Whether a DNS answer to any host had given the server's address."""

    @classmethod
    def unknown(cls, flows: int) -> "FlowNames":
        return cls(np.full(flows, None), np.full(flows, None), np.full(flows, None), np.zeros(flows, bool))

    def take(self, chosen: np.ndarray | slice) -> "FlowNames":
        return FlowNames(*(column[chosen] for column in vars(self).values()))


@dataclass(frozen=True)
class Traffic:
    flows: np.ndarray
    """`ml.flows.records.RECORD`s with hosts and times, in order of their ends. `row` identifies a flow. Live, a flow
    may come several times as a snapshot before it ends, always with the same negative `row`."""
    now: float
    """The time that the traffic has reached. State must expire by this, never by one record's time."""
    addresses: AddressCodec = field(default_factory=lambda: AddressCodec([]))
    events: Events = field(default_factory=lambda: Events(no_events(), AddressCodec([])))
    """Those since the last part. A flow's events come no later than the flow."""
    names: FlowNames = field(default_factory=lambda: FlowNames.unknown(0))
    coverage: Coverage = field(default_factory=Coverage)
    last: bool = False
    """Whether a file ends here. A live stream never does."""
    findings: list[Any] = field(default_factory=list)
    """The `Finding`s that earlier detectors of the registry have made in this part."""
