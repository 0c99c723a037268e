"""What a search of flows and a search of events have in common. A search is a list's query string."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from app.search.latest_first import END, RowGroup, SearchCursor, SearchedFile, Spans, row_groups
from app.search.terms import in_network, term_of, where, whole
from app.store import networks, site
from app.triage.search import Search, Words
from app.web.formatting import PROTOCOLS
from app.web.forms import validated
from ml.detection.domain_names import registered_domain
from ml.flows.packed_addresses import NO_ONE_HOST

ROW_SORTS = {
    "latest": "the latest first",
    "earliest": "the earliest first",
    "bytes": "the most bytes first",
    "sent": "the most bytes sent first",
    "duration": "the longest first",
}
GROUP_SORTS = {"count": "the most frequent first", **ROW_SORTS}
GROUP_SORTS |= {"rarest": "the fewest clients first", "newest": "the latest to appear first"}
DERIVED = {"domain": ("name",), "destination": ("name", "dst_ip")}
"""Columns that are worked out from others: a name's registered domain, and that or else the server's address."""


def _protocol_number(given: Any) -> Any:
    return {name.lower(): number for number, name in PROTOCOLS.items()}.get(str(given).strip().lower(), given)


class RecordSearch(BaseModel):
    SCHEMA: ClassVar[pa.Schema]
    """The columns of its results."""
    SIZES: ClassVar[tuple[str, str]]
    """The columns with the bytes of the client and of the server."""
    FILTERS: ClassVar[dict[str, tuple[str, ...]]] = {
        "address": ("src_ip", "dst_ip"),
        "client": ("src_ip",),
        "port": ("src_port", "dst_port"),
        "protocol": ("protocol",),
        "community_id": ("community_id",),
        "since": ("time",),
        "until": ("time",),
    }
    """A filter matches if any of its columns does."""

    q: Words | None = Field(
        default=None,
        description="An address, a network, a domain with its subdomains, a wildcard, a host's name, an account, "
        "a MAC address, a JA3, JA4 or certificate fingerprint, or a Community ID.",
    )
    address: networks.Network | None = Field(default=None, description="An address or a CIDR network, at either end.")
    client: networks.Network | None = Field(default=None, description="The same, for the end that began.")
    port: int | None = Field(default=None, ge=0, le=65535, description="At either end.")
    community_id: Words | None = None
    protocol: Annotated[int, Field(ge=0, le=65535), BeforeValidator(_protocol_number)] | None = None
    direction: Literal["outbound", "inbound", "internal"] | None = Field(
        default=None, description="By the home networks."
    )
    column: Words | None = Field(default=None, description="Any column that can be grouped by.")
    value: Annotated[str, Field(max_length=2_000)] | None = Field(
        default=None, description="What `column` must hold, as a group spells it. Without one, it must be empty."
    )
    source: str | None = Field(
        default=None, pattern=r"^(sensor|run)-[0-9]{1,9}$", description="Such as sensor-1 or run-7."
    )
    since: datetime | None = Field(default=None, description="By when it began, as is `until`.")
    until: datetime | None = None
    zone: str | None = Field(default=None, max_length=64, description="For times without one. UTC if unset.")
    sort: Literal["latest", "earliest", "bytes", "sent", "duration", "count", "rarest", "newest"] | None = Field(
        default=None, description="The last three are for groups. By default `latest`, and `count` for groups."
    )
    after: str | None = Field(
        default=None, pattern=r"^-?[0-9]{1,18}_[0-9]{1,9}_[0-9]{1,18}$", description="The last answer's `next`."
    )

    @model_validator(mode="after")
    def _as_in_the_queue(self) -> Self:
        shared = ("community_id", "since", "until", "zone")
        read = validated(Search, {name: getattr(self, name) for name in shared})
        for name in shared:
            setattr(self, name, getattr(read, name))
        if self.column:
            self.check_column(self.column)
        elif self.value is not None:
            raise ValueError("give the column that must hold the value")
        return self

    def stored_files(self, before: SearchCursor = END) -> Iterable[SearchedFile]:
        """Those of the chosen sources and times, by their latest row."""
        raise NotImplementedError

    def spans(self, path: Path) -> Spans:
        raise NotImplementedError

    def stored(self, group: RowGroup, columns: Sequence[str]) -> pa.Table:
        """A row group, with whichever of the columns it has."""
        raise NotImplementedError

    def listed(self, group: RowGroup, rows: np.ndarray) -> pa.Table:
        """Some rows of a group, as results."""
        raise NotImplementedError

    @classmethod
    def groupable(cls) -> list[str]:
        return [*DERIVED, *(name for name in cls.SCHEMA.names if name not in ("row", "time", "answers"))]

    @classmethod
    def check_column(cls, name: str) -> None:
        if name not in cls.groupable():
            raise ValueError(f"there is no column {name[:60]}; choose one of {', '.join(cls.groupable())}")

    @property
    def sought(self) -> dict[str, Any]:
        return {name: value for name in self.FILTERS if (value := getattr(self, name)) is not None}

    @property
    def columns(self) -> set[str]:
        """Those that `holds` reads."""
        columns = {column for name in self.sought for column in self.FILTERS[name]}
        columns.update(term_of(self.q).columns if self.q else (), ("src_ip", "dst_ip") if self.direction else ())
        return columns | {self.column} if self.column else columns

    def read(self, group: RowGroup, columns: Iterable[str], rows: np.ndarray | None = None) -> pa.Table:
        wanted = set(columns)
        batch = self.stored(group, sorted({each for name in wanted for each in DERIVED.get(name, [name])}))
        batch = batch if rows is None else batch.take(rows)
        for name in wanted & set(DERIVED):
            names = whole(column_of(batch, "name", pa.string()))
            # Text that is still encoded lists the names of every row, and not only of those taken.
            names = (names if rows is None else names.cast(pa.string())).dictionary_encode()
            domains = pa.array(map(registered_domain, names.dictionary.to_pylist()), pa.string()).take(names.indices)
            if name == "destination":
                domains = pc.coalesce(domains, column_of(batch, "dst_ip", pa.string()).cast(pa.string()))
            batch = batch.append_column(name, domains)
        return batch

    def matching_groups(self, before: SearchCursor = END, within: SearchedFile | None = None) -> Iterator[RowGroup]:
        """The row groups that lie in the search's times, by their latest row."""
        for group in row_groups([within] if within else self.stored_files(before), self.spans, before):
            if self.since and group.latest.time < self.since:
                return
            if not self.until or group.earliest.time < self.until:
                yield group

    def matches(self, group: RowGroup, columns: Iterable[str]) -> tuple[np.ndarray, pa.Table]:
        """The rows of a group that match, and some of their columns, which are read only if there are any."""
        wanted, tested = set(columns), self.columns
        # Retention may delete a file at any moment.
        with suppress(FileNotFoundError):
            if not tested:
                batch = self.read(group, wanted)
                return np.arange(len(group)), batch
            rows = np.flatnonzero(self.holds(batch := self.read(group, tested)))
            if len(rows):
                batch = batch.take(rows) if wanted <= tested else self.read(group, wanted, rows)
                return rows, batch.select(sorted(wanted & set(batch.column_names)))
        return np.empty(0, np.int64), pa.table({})

    def holds(self, batch: pa.Table) -> np.ndarray:
        """Which rows match. None does where the source lacks all the columns of a filter."""
        chosen = np.ones(batch.num_rows, bool)
        for name, value in self.sought.items():
            if chosen.any():
                chosen &= _any(batch, self.FILTERS[name], partial(self.passes, name, value))
        if self.column:
            texts = column_of(batch, self.column, pa.string()).cast(pa.string()).fill_null("")
            chosen &= pc.equal(texts, self.value or "").to_numpy()
        if self.direction:
            for end, inside in (("src_ip", self.direction != "inbound"), ("dst_ip", self.direction != "outbound")):
                chosen &= where(column_of(batch, end, pa.string()), self._are_inside if inside else self._are_outside)
        return chosen & self.has_term(batch) if self.q and chosen.any() else chosen

    def has_term(self, batch: pa.Table) -> np.ndarray:
        term = term_of(self.q or "")
        return _any(batch, term.columns, lambda name, column: where(column, partial(term.test, name)))

    def passes(self, name: str, value: Any, _: str, column: pa.ChunkedArray) -> np.ndarray:
        if name in ("address", "client"):
            return where(column, lambda addresses: in_network(addresses, value))
        if isinstance(value, str):
            return where(column, lambda texts: pc.equal(texts, value))
        held = {"since": pc.greater_equal, "until": pc.less}.get(name, pc.equal)(column, value)
        return held.fill_null(False).to_numpy()

    def _are_inside(self, addresses: pa.Array) -> pa.Array:
        return in_network(addresses, *self._inside)

    def _are_outside(self, addresses: pa.Array) -> pa.Array:
        """Some sensors log hardware addresses, which are on the sensor's own network."""
        return pc.invert(pc.or_(self._are_inside(addresses), pc.match_substring_regex(addresses, r"^(\w\w:){5}\w\w$")))

    @cached_property
    def _inside(self) -> list[str]:
        return [*map(str, site.behaviour_settings().home_networks), *NO_ONE_HOST]


def column_of(batch: pa.Table, name: str, kind: pa.DataType) -> pa.ChunkedArray:
    """Sources differ in their columns."""
    return batch[name] if name in batch.column_names else pa.chunked_array([pa.nulls(batch.num_rows, kind)])


def uniform(batch: pa.Table, schema: pa.Schema) -> pa.Table:
    return pa.table([column_of(batch, each.name, each.type) for each in schema], schema.names).cast(schema)


def times_of(batch: pa.Table) -> np.ndarray:
    """In microseconds. A row without a time goes with the earliest, or last of all if none of them has one."""
    times = column_of(batch, "time", pa.int64()).cast(pa.int64())
    return (times.fill_null(pc.min(times).as_py() or 0) if times.null_count else times).to_numpy()


def _any(batch: pa.Table, columns: Iterable[str], test: Any) -> np.ndarray:
    found = np.zeros(batch.num_rows, bool)
    for name in set(columns) & set(batch.column_names):
        found |= test(name, batch[name])
    return found
