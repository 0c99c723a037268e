"""A batch of a file's records, and the typed columns that a reader asks of it."""

import ipaddress
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.labels import clean_label
from ml.flows.readers.numbers import MISSING, Decimal, finite, parse_numbers
from ml.flows.readers.protocols import protocol_number
from ml.flows.readers.skip_counter import SkipCounter, quoted
from ml.flows.readers.timestamps import UTC_TIME, DatasetPeriod, TimeParser

_IPV4 = r"^((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)$"
_NO_TEXT = {"", "-", "(empty)"}
_LARGEST_COUNT = 2.0**62


@lru_cache(maxsize=8192)
def key(name: str) -> str:
    """A normalised column name, without case, padding or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def by_key(names: Iterable[str]) -> dict[str, str]:
    """Each key with the first name that has it."""
    return {key(name): name for name in reversed(list(names))}


@dataclass
class ColumnRequest:
    """The columns that a reader has asked for, so that later batches parse only those, and straight to their type."""

    types: dict[str, pa.DataType] = field(default_factory=dict)
    """By key."""
    names: dict[str, str] = field(default_factory=dict)
    """The reader's own spelling of each key."""


class RawRecords:
    """Columns by any spelling of their name. A cell that cannot be read marks its record to be skipped."""

    def __init__(
        self,
        table: pa.Table,
        decimal: Decimal,
        sparse: bool,
        time_parser: TimeParser,
        skips: SkipCounter,
        request: ColumnRequest,
    ) -> None:
        self.time_parser = time_parser
        self.skips = skips
        self.dropped = np.zeros(table.num_rows, dtype=bool)
        self._table = table
        self._decimal = decimal
        self._sparse = sparse
        self._request = request
        self._names = by_key(table.column_names)
        self._numbers: dict[str, pa.Array] = {}
        self._encoded: dict[str, pa.DictionaryArray] = {}

    def __len__(self) -> int:
        return int(self._table.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self._table.column_names)

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    def peek(self, *names: str) -> pa.Table:
        """Those of these columns that the file has, as parsed, without having later batches parse them."""
        return pa.table({name: self._table[spelled] for name in names if (spelled := self.find(name))})

    def find(self, *names: str) -> str | None:
        """The file's spelling of the first of these columns that it has."""
        return next((self._names[key(name)] for name in names if key(name) in self._names), None)

    def may_have(self, name: str) -> bool:
        """Whether the column exists or may appear later, since JSON omits unset fields."""
        return self._sparse or key(name) in self._names

    def skip(self, rows: pa.Array, reason: str) -> None:
        """Leave out records that are not flows."""
        self.skips.skip(reason, int(self._drop(rows).sum()))

    def skip_empty(self) -> None:
        """Leave out the records that hold no value at all, as spreadsheets leave below a table."""
        columns = self._table.columns
        if not any(column.null_count == 0 and column.type != pa.string() for column in columns):
            self.skip(reduce(pc.and_, map(_is_missing, columns), pa.repeat(True, len(self))), "empty row")

    def cells(self, name: str, wanted: pa.DataType | None = None) -> pa.Array:
        """A column as it was parsed: text, unless the file or an earlier request gave it a type."""
        if wanted is None or key(name) not in self._request.types:
            self._request.types[key(name)] = wanted or pa.string()
            self._request.names[key(name)] = name
        if key(name) not in self._names:
            return pa.nulls(len(self), wanted or pa.string())
        column = self._table.column(self._names[key(name)])
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def number(self, name: str, *, lenient: bool = False) -> pa.Array:
        """Float64, null where missing or infinite. If lenient, so is anything that is not a number."""
        if name not in self._numbers:
            cells = self.cells(name, None if lenient else pa.float64())
            cells = cells.cast(pa.string()) if pa.types.is_temporal(cells.type) else cells
            if pa.types.is_string(cells.type):
                self._numbers[name] = self.numbers_in(name, cells, lenient=lenient)
            else:
                self._numbers[name] = finite(cells.cast(pa.float64(), safe=False))
        return self._numbers[name]

    def numbers_in(self, name: str, cells: pa.Array, *, lenient: bool = False) -> pa.Array:
        """As `number`, from the column's text after the reader has rewritten it."""
        values, bad = parse_numbers(cells, self._decimal, f"Column {name} of {self.skips.name}")
        if not lenient:
            self._reject(bad, name, cells, "a number")
        return finite(values)

    def amount(self, name: str, per_unit: float = 1.0) -> pa.Array:
        """A number divided by `per_unit`, null if negative: tools write -1 or overflow where they lost track."""
        values = self.number(name)
        return pc.divide(pc.if_else(pc.greater_equal(values, 0.0), values, None), float(per_unit))

    def count(self, name: str, largest: float = _LARGEST_COUNT, values: pa.Array | None = None) -> pa.Array:
        """Whole numbers as int64, null outside 0 to `largest`."""
        values = self.number(name) if values is None else values
        self._reject(pc.not_equal(pc.floor(values), values), name, values, "a whole number")
        inside = pc.and_(pc.greater_equal(values, 0.0), pc.less_equal(values, float(largest)))
        return (pc.if_else(inside, values, None) if inside.false_count else values).cast(pa.int64(), safe=False)

    def port(self, name: str, values: pa.Array | None = None) -> pa.Array:
        return self.count(name, 65535, values).cast(pa.int32())

    def text(self, name: str, read: Callable[[str], Any] = str, result: pa.DataType | None = None) -> pa.Array:
        """Cleaned text, null where empty, passed through `read` once for each distinct value."""
        if name not in self._encoded:
            self._encoded[name] = self.cells(name).cast(pa.string()).dictionary_encode()
        encoded = self._encoded[name]
        texts = (clean_label(text) for text in encoded.dictionary.to_pylist())
        values = [None if text in _NO_TEXT else read(text) for text in texts]
        return pa.array(values, result or pa.string()).take(encoded.indices)

    def keyword(self, name: str) -> pa.Array:
        """A category whose letter case carries no meaning, in lower case."""
        return self.text(name, lambda text: (text.rstrip(".") or text).lower())

    def identifier(self, name: str) -> pa.Array:
        """Text that differs in every record, and so is only trimmed."""
        cells = pc.utf8_trim_whitespace(self.cells(name).cast(pa.string()))
        return pc.if_else(_is_missing(cells), None, cells)

    def capitals(self, name: str) -> pa.Array:
        return pc.utf8_upper(self.keyword(name))

    def protocol(self, name: str) -> pa.Array:
        numbers = self.text(name, lambda text: protocol_number(text.rstrip(".")), pa.int32())
        if numbers.null_count and pc.and_not(numbers.is_null(), _is_missing(self.cells(name))).true_count:
            self.skips.note("Some protocols have neither a number nor a known name, and were left empty.")
        return numbers

    def address(self, name: str, *, lenient: bool = False) -> pa.Array:
        """IP addresses in their shortest spelling. If lenient, host names and hardware addresses pass too."""
        cells = self.cells(name).cast(pa.string())
        encoded = cells.dictionary_encode()
        distinct = pc.utf8_trim_whitespace(encoded.dictionary)
        odd = pc.invert(pc.match_substring_regex(distinct, _IPV4))
        others = pa.array([_address(text, lenient) for text in distinct.filter(odd).to_pylist()], pa.string())
        distinct = pc.replace_with_mask(distinct, odd, others)
        values = cells if distinct.equals(encoded.dictionary) else distinct.take(encoded.indices)
        if others.null_count:
            self._reject_lost(values, name, cells, "an IP address")
        return values

    def time(
        self, name: str, unit: str = "", *, epoch: bool = False, recordings: Sequence[DatasetPeriod] = ()
    ) -> pa.Array:
        """UTC times. With `epoch`, the source counts from 1970, so a small number is no spreadsheet date."""
        cells = self.cells(name, pa.float64() if epoch and self._is_numeric(name) else None)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), UTC_TIME)
        if pa.types.is_temporal(cells.type):
            return self.time_parser.from_timestamps(cells, recordings, self.skips.note)
        if self._is_numeric(name):
            cells = self.number(name)
            times = self.time_parser.from_numbers(cells, unit, not epoch, self.skips.note)
        else:
            times = self.time_parser.from_text(cells, recordings, self.skips.note)
        if times.null_count > cells.null_count:
            self._reject_lost(times, name, cells.cast(pa.string()), "a date with a time")
        return times

    def holds_numbers(self, name: str) -> bool:
        """Whether nearly every cell that is filled is a number."""
        cells = self._table.column(self._names[key(name)]).combine_chunks()
        if not pa.types.is_string(cells.type):
            return not pa.types.is_temporal(cells.type)
        values, bad = parse_numbers(cells, self._decimal or ".", name)
        return bad is None or bool(bad.true_count <= 0.05 * pc.is_finite(values).true_count)

    def _is_numeric(self, name: str) -> bool:
        if not (spelled := self.find(name)):
            return False
        column = self._table.column(spelled)
        if not pa.types.is_string(column.type):
            return not pa.types.is_temporal(column.type)
        first = column.filter(pc.invert(_is_missing(column)))[:20]
        number = r"^\s*\d+([ \xa0,.]\d{3})*([.,]\d+)?([eE]\+?\d+)?\s*$"
        return bool(2 * (pc.sum(pc.match_substring_regex(first, number)).as_py() or 0) > len(first))

    def _reject_lost(self, values: pa.Array, name: str, cells: pa.Array, expected: str) -> None:
        self._reject(pc.and_not(values.is_null(), _is_missing(cells)), name, cells, expected)

    def _reject(self, rows: pa.Array | None, name: str, cells: pa.Array, expected: str) -> None:
        if rows is None or not rows.true_count:
            return
        fresh = np.flatnonzero(self._drop(rows))
        if len(fresh):
            example = f"column {self.find(name)} holds {quoted(cells[fresh[0]].as_py())}, which is not {expected}"
            self.skips.damage("unreadable value", len(fresh), example)

    def _drop(self, rows: pa.Array) -> np.ndarray:
        fresh = rows.fill_null(False).to_numpy(zero_copy_only=False) & ~self.dropped
        self.dropped |= fresh
        return fresh


def _is_missing(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if cells.type != pa.string():
        return cells.is_null()
    return pc.is_in(pc.utf8_trim_whitespace(cells).fill_null(""), pa.array(MISSING))


@lru_cache(maxsize=2**16)
def _address(cell: str, lenient: bool) -> str | None:
    text = clean_label(cell)
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return text if lenient and text not in _NO_TEXT else None
