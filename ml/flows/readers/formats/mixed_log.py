"""A log in which only some lines are flow records: syslog's files, and a firewall's own log."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import NoFlows, NotFlows
from ml.flows.readers.formats.delimited import Delimited
from ml.flows.readers.formats.firewall_lines import SYNTAXES, FirewallLines
from ml.flows.readers.formats.header import known_header
from ml.flows.readers.formats.jsonlines import JsonLines
from ml.flows.readers.formats.syslog import has_prefixes, without_prefixes
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import ColumnRequest, by_key
from ml.flows.readers.skip_counter import SkipCounter
from ml.flows.readers.sources import READERS

OTHER_LINE = "other log line"
_JSON = r'^\{\s*"'
_POSSIBLE_ROW = r"^[^{=]*(?:(?:[,\t;|][^{=]*){5}|eni-|srcaddr)"
_TRIED_LINES = 100


class _Candidate(NamedTuple):
    patterns: tuple[str, ...]
    """The lines of one format match all of these."""
    open: Callable[[pa.Array, Iterator[pa.Array]], Delimited | FirewallLines | JsonLines]
    """Takes the first block of those lines, and all the blocks from that one on."""
    header_lines: int = 0

    def select(self, lines: pa.Array) -> pa.Array:
        for pattern in self.patterns:
            lines = lines.filter(pc.match_substring_regex(lines, pattern))
        return lines


class MixedLog:
    """The lines of one format as a table. All other lines are counted."""

    def __init__(self, chosen: _Candidate, first: pa.Array, rest: Iterator[pa.Array], passed_over: int) -> None:
        self._chosen, self._others = chosen, passed_over - chosen.header_lines
        first = self._select(first)
        self._table = table = chosen.open(first, filter(len, chain([first], map(self._select, rest))))
        self.name, self.required, self.sample = table.name, table.required, table.sample
        self.decimal, self.sparse = table.decimal, table.sparse

    def batches(self, request: ColumnRequest, skips: SkipCounter) -> Iterator[pa.Table]:
        yield from self._table.batches(request, skips)
        skips.skip(OTHER_LINE, self._others)

    def _select(self, lines: pa.Array) -> pa.Array:
        own = self._chosen.select(lines)
        self._others += len(lines) - len(own)
        return own


def mixed_log(name: str, required: bool, head: str, blocks: Iterator[str], options: ReadOptions) -> MixedLog | None:
    """The log's commonest format of flows. None, with `blocks` unread, if the file is not such a log."""
    first = _lines(head)
    opening, rest = first[:_TRIED_LINES], map(_lines, blocks)
    if prefixed := has_prefixes(opening):
        first, rest = without_prefixes(first), map(without_prefixes, rest)
    elif options.mapping or not any(pc.match_substring_regex(opening, each.pattern).true_count for each in SYNTAXES):
        return None
    elif any(map(known_header, opening[:10].to_pylist())):
        # Palo Alto's CSV export has the same rows under a header, and may have been through a spreadsheet.
        return None
    passed_over = 0
    for lines in chain([first], rest):
        candidates = [
            _Candidate((each.pattern,), partial(FirewallLines, name, required, each)) for each in SYNTAXES
        ] + (_programs(name, required, lines, options) if prefixed else [])
        counts = [len(each.select(lines)) for each in candidates]
        if max(counts):
            return MixedLog(candidates[counts.index(max(counts))], lines, rest, passed_over)
        if not has_prefixes(opening, certain=True):
            return None
        passed_over += len(lines)
    raise NoFlows(
        f"{name} is a syslog file, but none of its lines is a flow record in a known format: have the device log its "
        "traffic, in its default format.",
        {OTHER_LINE: passed_over},
    )


def _programs(name: str, required: bool, lines: pa.Array, options: ReadOptions) -> list[_Candidate]:
    """The JSON and delimited formats that a reader knows among these messages."""

    def as_json(first: pa.Array, blocks: Iterator[pa.Array]) -> JsonLines:
        return JsonLines(name, required, _text(first), map(_text, blocks))

    def as_rows(header: str, first: pa.Array, blocks: Iterator[pa.Array]) -> Delimited:
        next(blocks)
        return Delimited(name, required, header + _text(first), map(_text, blocks), options)

    found = []
    with suppress(NotFlows):
        objects = lines.filter(pc.match_substring_regex(lines, _JSON))
        keys = by_key(as_json(objects[: 10 * _TRIED_LINES], iter(())).sample.column_names)
        if options.mapping or any(reader.recognises(keys) for reader in READERS):
            found.append(_Candidate((_JSON,), as_json))
    for line in lines.filter(pc.match_substring_regex(lines, _POSSIBLE_ROW))[:_TRIED_LINES].to_pylist():
        if known := known_header(line):
            # A row has the table's width, and digits alone in one of its cells.
            cell = rf'(?:"[^"]*"|[^{known.separator}]*)'
            row = rf"^{cell}(?:[{known.separator}]{cell}){{{min(len(known.names), 999) - 1}}}$"
            shape: tuple[str, ...] = (row, rf'[{known.separator}] *"?\d+"? *[{known.separator}]')
            # Messages are made of words too, so the width alone does not tell a row that has spaces between cells.
            shape += (r"\b\d{10}\b",) * (known.separator == " ")
            found.append(_Candidate(shape, partial(as_rows, f"{line}\n" if known.in_file else ""), known.in_file))
            break
    return found


def _lines(block: str) -> pa.Array:
    lines = pc.utf8_trim(pc.split_pattern(pa.array([block]), "\n").flatten(), " \0\ufeff")
    return lines.filter(pc.not_equal(lines, ""))


def _text(lines: pa.Array) -> str:
    return "\n".join([*lines.to_pylist(), ""])
