"""Splits firewalls' log lines into columns: FortiGate's key=value pairs, and Palo Alto's rows without a header."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.readers import limits
from ml.flows.readers.numbers import Decimal
from ml.flows.readers.raw_records import ColumnRequest, key
from ml.flows.readers.skip_counter import SkipCounter, quoted
from ml.flows.readers.sources.panos import FIELDS

_SAMPLE_LINES = 1_000


class LineSyntax(NamedTuple):
    pattern: str
    """Matches the device's lines, whether or not they are about traffic."""
    split: Callable[[pa.Array, ColumnRequest | None, SkipCounter], pa.Table]
    """Lines as columns of text. Without a request, all of them."""
    sparse: bool


class FirewallLines:
    """A table with one row for each line."""

    decimal: Decimal = "."

    def __init__(self, name: str, required: bool, syntax: LineSyntax, first: pa.Array, lines: Iterator[pa.Array]):
        self.name, self.required, self.sparse = name, required, syntax.sparse
        self._split, self._lines = syntax.split, lines
        self.sample = self._split(first[:_SAMPLE_LINES], None, SkipCounter(name))

    def batches(self, request: ColumnRequest, skips: SkipCounter) -> Iterator[pa.Table]:
        return (self._split(lines, request, skips) for lines in self._lines)


def _key_values(lines: pa.Array, request: ColumnRequest | None, skips: SkipCounter) -> pa.Table:
    """A value ends at its first space. None of those that describe a session has one."""
    for escape in ("\\\\", '\\"'):
        lines = pc.replace_substring(lines, escape, "")
    # The device can be set to separate its pairs with commas.
    words = pc.split_pattern(pc.replace_substring(lines, ",", " "), " ")
    starts, rows, words = words.offsets.to_numpy(), pc.list_parent_indices(words).to_numpy(), words.flatten()
    # Text inside quotes may come from the network, so a pair in there must not count.
    quotes = np.concatenate([[0], np.cumsum(pc.count_substring(words, '"').to_numpy())])
    outside = (quotes[:-1] - quotes[starts[rows]]) % 2 == 0
    pairs = pc.split_pattern(words, "=", max_splits=1)
    offsets, parts = pairs.offsets.to_numpy(), pairs.flatten()
    places = np.flatnonzero(outside & (np.diff(offsets) == 2))
    names = pc.ascii_ltrim(parts.take(offsets[places]), '"').dictionary_encode()
    codes, columns = names.indices.to_numpy(), {}
    if request is None:
        limits.check_columns(skips.name, len(names.dictionary))
    found = names.dictionary if request is None else pa.array(request.names.values(), pa.string())
    for name, code in zip(found.to_pylist(), pc.index_in(found, names.dictionary).to_pylist(), strict=True):
        # Backwards, so that the first of a repeated key wins.
        own, values = places[codes == code][::-1], np.full(len(lines), -1)
        values[rows[own]] = offsets[own] + 1
        columns[name] = pc.ascii_trim(parts.take(pa.array(values, mask=values < 0)), '"')
    return pa.table(columns)


def _positions(lines: pa.Array, request: ColumnRequest | None, skips: SkipCounter) -> pa.Table:
    """Each release of PAN-OS adds fields at the end. Those in quotes are names, which are not read."""
    cells = pc.split_pattern(pc.replace_substring_regex(lines, '"[^"]*"', ""), ",", max_splits=len(FIELDS))
    widths, starts, cells = pc.list_value_length(cells).to_numpy(), cells.offsets.to_numpy()[:-1], cells.flatten()
    traffic = pc.match_substring(lines, ",TRAFFIC,").to_numpy(zero_copy_only=False)
    short = traffic & (widths <= FIELDS.index("Elapsed Time (sec)"))
    if short.any():
        example = f"the row {quoted(lines[short.argmax()].as_py())} ends early"
        skips.damage("cut-off or ragged row", int(short.sum()), example)
    widths, starts = widths[~short], starts[~short]
    return pa.table(
        {
            name: cells.take(pa.array(starts + place, mask=widths <= place))
            for place, name in enumerate(FIELDS)
            if name and (request is None or key(name) in request.types)
        }
    )


SYNTAXES = (
    LineSyntax(r'^(?:[^{]*[ ,"])?logid="*\d{10}', _key_values, sparse=True),
    LineSyntax(r"^[^,]*,\d{4}/\d\d/\d\d \d\d:\d\d:\d\d,[\w-]*,[A-Z][A-Z-]+,[\w-]*,", _positions, sparse=False),
)
