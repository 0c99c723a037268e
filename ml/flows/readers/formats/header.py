"""Where the header of a delimited file is, and what separates its cells."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ml.errors import NotFlows
from ml.flows.readers import limits
from ml.flows.readers.raw_records import by_key, key
from ml.flows.readers.sources import READERS
from ml.flows.readers.sources.aws import AwsVpc

_SEPARATORS = ",\t;|"
# How far down the header may be, and how many rows below it show the table's width.
_LINES = 60
_NUMBER = re.compile(r"[-+]?[\d.,:/ -]*\d([eE][-+]?\d+)?")


@dataclass
class TableLayout:
    separator: str
    names: list[str]
    """Distinct, and one for each cell of a row."""
    header: int | None
    """The header's place among the lines that are not blank; None if there is none."""
    first_row: int


class KnownHeader(NamedTuple):
    separator: str
    names: list[str]
    in_file: bool


def cells_of(line: str, separator: str) -> list[str]:
    """A line's cells, without padding, and without the word that opens Zeek's header."""
    plain = '"' not in line or len(line) > csv.field_size_limit()
    cells = line.split(separator) if plain else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip().strip("\ufeff") for cell in cells]
    return cells[1:] if cells[0].lower() == "#fields" else cells


def known_header(line: str) -> KnownHeader | None:
    """The names in a header that a reader knows, or those of a row from one of its files that have no header."""
    for separator in filter(line.__contains__, _SEPARATORS + " "):
        cells = cells_of(line, separator)
        if len(cells) > limits.COLUMNS:
            continue
        keys = by_key(cells)
        # Only AWS puts spaces between cells, and the words of a title could pass for another source's names.
        for reader in (AwsVpc,) if separator == " " else READERS:
            if reader.recognises(keys):
                return KnownHeader(separator, cells, in_file=True)
            if names := reader.header_for(cells):
                return KnownHeader(separator, names, in_file=False)
    return None


def find_layout(name: str, lines: list[str]) -> TableLayout:
    """The layout of a table that starts within these lines, none of them blank."""
    lines = lines[: 2 * _LINES]
    for place, line in enumerate(lines[:_LINES]):
        limits.check_columns(name, max(len(cells_of(line, separator)) for separator in _SEPARATORS))
        if known := known_header(line):
            first_row = place + known.in_file
            names = names_for(known.names, lines[first_row:], known.separator)
            return TableLayout(known.separator, names, place if known.in_file else None, first_row)
    if any(re.search(r"(^| )eni-[\da-f]+ ", line) for line in lines[:3]):
        raise NotFlows(
            f"{name} is an AWS flow log with custom fields and no header: add a first line that names the fields, "
            "as the flow log's format does."
        )
    return _any_table(name, lines)


def names_for(header: list[str], below: list[str], separator: str) -> list[str]:
    """The header's names, fitted to the width of the rows below it."""
    rows = [cells_of(line, separator) for line in below[:_LINES] if line.strip() and not line.startswith("#")]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    names = list(header)
    while len(names) > width and not names[-1]:
        names.pop()
    surplus = [row[len(names) :] for row in rows if len(row) == width > len(names)]
    if surplus and not any(map(any, surplus)):
        names += [""] * (width - len(names))
    elif surplus and width == len(names) + 1 and _counts_up([row[0] for row in rows]):
        # R writes row numbers without a name above them.
        names.insert(0, "")
    seen: Counter[str] = Counter()
    for place, name in enumerate(names):
        name = name if key(name) else f"Unnamed: {place}"
        names[place] = f"{name} ({seen[key(name)] + 1})" if seen[key(name)] else name
        seen[key(name)] += 1
    return names


def _counts_up(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _any_table(name: str, lines: list[str]) -> TableLayout:
    def evenness(separator: str) -> tuple[bool, int, int]:
        width, count = Counter(len(cells_of(line, separator)) for line in lines).most_common(1)[0]
        return width > 1, count, width

    separator = max(_SEPARATORS, key=evenness)
    is_split, count, width = evenness(separator)
    rows = [cells_of(line, separator) for line in lines]
    data = (place for place, row in enumerate(rows) if len(row) == width and any(map(_NUMBER.fullmatch, row)))
    first = next(data, None)
    if not is_split or first is None or 2 * count < len(lines) - first:
        raise NotFlows(
            f"{name} holds no table of flows: expected rows of numbers under a header, separated by commas, "
            "semicolons or tabs, or a sensor log or packet capture."
        )
    # Of the rows above the data, a title and a row of units or of groups have fewer different cells than the header.
    above = [place for place in range(first) if abs(len(rows[place]) - width) <= 1 and rows[place][0] != "#types"]
    header = max(above, key=lambda place: (len(set(rows[place]) - {""}), place), default=None)
    if header is None or 2 * sum(map(bool, rows[header])) < width:
        return TableLayout(separator, [f"column {place + 1}" for place in range(width)], None, first)
    return TableLayout(separator, names_for(rows[header], lines[header + 1 :], separator), header, header + 1)
