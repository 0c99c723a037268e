"""Delimited text. A clean block is parsed in one call, and only a block that fails takes the slow path."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ml.errors import InputError
from ml.flows.readers.formats.header import cells_of, find_layout, names_for
from ml.flows.readers.numbers import MISSING, Decimal, decimal_mark
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import ColumnRequest, key
from ml.flows.readers.skip_counter import SkipCounter, quoted

_LINE = re.compile(r"^.*\S.*$\n?", re.MULTILINE)
_COMMENT = re.compile(
    r'\n[ \t]*"?#(separator|set_separator|empty_field|unset_field|path|open|close|types| )[^\n]*', re.I
)
_ZEEK_PATH = re.compile(r"^#path\s(\w+)", re.MULTILINE)
_NFDUMP_SUMMARY = re.compile(r"\n[^\n]*Summary[^\n]*\n(?=[^\n]*avg_bps)[^\n]*\n[^\n]*")
_TOTALS = re.compile(r"\W*(grand )?(totals?|sum)\b[^\n]*", re.IGNORECASE)
_ARROW_BLOCK = 2**22 + 2**16
_WORTH_COMPILING = 2**22


class Delimited:
    """CSV and its relatives, including Zeek's logs."""

    sparse = False

    def __init__(self, name: str, required: bool, head: str, blocks: Iterator[str], options: ReadOptions) -> None:
        self.name = name
        lines = list(islice(_LINE.finditer(head), 200))
        layout = find_layout(name, [line[0].rstrip("\n") for line in lines])
        self._separator, self._names = layout.separator, layout.names
        self._has_header, self._is_plain = layout.header is not None, True
        # Zeek's other logs come along whenever its folder is uploaded.
        self.required = required and not (self._has_header and lines[layout.header or 0][0].startswith("#fields"))
        body = head[lines[layout.first_row].start() :] if layout.first_row < len(lines) else ""
        self._blocks = chain([body], blocks)
        self.decimal: Decimal = "."
        empty = pa.table({name: pa.array([], pa.string()) for name in self._names})
        self.sample = next(self._parse_slowly(self._cleaned(body, SkipCounter(name)), None, SkipCounter(name)), empty)
        self._names = layout.names
        if log := _ZEEK_PATH.search(head, 0, 4096):
            self.sample = self.sample.replace_schema_metadata({"path": log[1]})
        if options.decimal:
            self.decimal = "." if options.decimal == "point" else ","
        elif self._separator != "," or '"' in body:
            self.decimal = decimal_mark(self.sample, self._separator)

    def batches(self, request: ColumnRequest, skips: SkipCounter) -> Iterator[pa.Table]:
        # Each block is parsed while the one before it is converted and the one after it is decoded.
        blocks = (self._cleaned(block, skips) for block in self._blocks)
        with ThreadPoolExecutor(1) as parser:
            ready: list[pa.Table] = []
            block = next(blocks, None)
            while block is not None:
                parsing = parser.submit(self._typed, block, request)
                yield from ready
                following, table = next(blocks, None), parsing.result()
                ready = list(self._parse_slowly(block, request, skips)) if table is None else [table]
                block = following
            yield from ready

    def _cleaned(self, block: str, skips: SkipCounter) -> str:
        block = _without_totals(block, skips)
        if "#" in block:
            block = _COMMENT.sub("", "\n" + block)
        self._check_quotes(block)
        return block

    def _parse_slowly(self, block: str, request: ColumnRequest | None, skips: SkipCounter) -> Iterator[pa.Table]:
        block = _NFDUMP_SUMMARY.sub("", "\n" + block) if "avg_bps" in block else "\n" + block
        start = 0
        for header in self._headers(block):
            yield from self._rows(block[start : header.start()], request, skips)
            below = block[header.end() : header.end() + 2**16].split("\n")[:-1]
            self._names = names_for(cells_of(header[0], self._separator), below, self._separator)
            skips.skip("repeated header", int(not header[0].startswith("#")))
            start = header.end()
        yield from self._rows(block[start:], request, skips)

    def _headers(self, block: str) -> Iterator[re.Match[str]]:
        """The header lines of other files that were concatenated to this one. Their columns may differ."""
        if not self._has_header:
            return
        known = set(map(key, self._names))
        # A row of data has a cell that is all digits. A header has none, and that is quick to search for.
        lines = pc.split_pattern(pa.array([block], pa.large_string()), "\n").flatten()
        numeric = pc.match_substring_regex(lines, rf'[{self._separator}][ "]*[\d.]+[ "]*[{self._separator}]')
        wordy = pc.and_not(pc.match_substring_regex(lines, r"\pL"), numeric)
        headers = [
            re.escape(line)
            for line in pc.unique(lines.filter(wordy)).to_pylist()
            if 2 * len(known.intersection(map(key, cells_of(line, self._separator)))) > len(known)
        ]
        if headers:
            yield from re.finditer(rf"(?<=\n)(?:{'|'.join(headers)})$", block, re.MULTILINE)

    def _rows(self, text: str, request: ColumnRequest | None, skips: SkipCounter) -> Iterator[pa.Table]:
        if not text or text.isspace():
            return
        table = self._typed(text, request) if request else None
        yield self._as_text(text, request, skips) if table is None else table

    def _typed(self, text: str, request: ColumnRequest) -> pa.Table | None:
        types = {name: request.types[key(name)] for name in self._names if key(name) in request.types}
        if self.decimal is None or pa.float64() not in types.values():
            return None
        if self._is_plain and len(text) >= _WORTH_COMPILING and self.decimal == "." and '"' not in text:
            # This loads Numba, which a short file is not worth.
            from ml.flows.readers.formats.plain_rows import parse_plain_rows

            if (table := parse_plain_rows(text.encode(), self._separator, self._names, types)) is not None:
                return table
            self._is_plain = False
        try:
            return self._parse(text, types, None)
        except pa.ArrowInvalid:
            return None

    def _as_text(self, text: str, request: ColumnRequest | None, skips: SkipCounter) -> pa.Table:
        rows = text.count("\n")

        def on_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{self._separator}'):
                skips.skip("empty row", int(self._separator in row.text))
            elif "No matching flows" not in row.text:
                example = f"the row {quoted(row.text)} has {row.actual_columns} cells, not {row.expected_columns}"
                skips.damage("cut-off or ragged row", 1 + row.text.count("\n"), example)
            # Stop as soon as the file is sure to be refused, since each of these rows costs a call into Python.
            return "error" if request and skips.too_damaged(rows) else "skip"

        wanted = [name for name in self._names if request is None or key(name) in request.types]
        text = re.sub(rf'{re.escape(self._separator)} +"', f'{self._separator}"', text) if ' "' in text else text
        try:
            return self._parse(text, dict.fromkeys(wanted, pa.string()), on_invalid_row)
        except pa.ArrowInvalid as error:
            skips.check()
            raise InputError(f"{self.name} cannot be read as a table ({quoted(error)}): export it again.") from None

    def _parse(self, text: str, types: dict[str, pa.DataType], on_invalid_row: object) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(
                column_names=self._names, use_threads=on_invalid_row is None, block_size=_ARROW_BLOCK
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values='"' in text, invalid_row_handler=on_invalid_row
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=MISSING,
                strings_can_be_null=False,
                decimal_point=self.decimal or ".",
            ),
        )

    def _check_quotes(self, text: str) -> None:
        """A quote that is never closed would make one cell of all the rows below it."""
        if '"' not in text or text.count('"') % 2 == 0:
            return
        last = text.rindex('"')
        if text[last - 1 : last] in ("", "\n", self._separator) and "\n" in text[last:].rstrip():
            raise InputError(f"{self.name} has a quote that is never closed, at {quoted(text[last:])}: remove it.")


def _without_totals(block: str, skips: SkipCounter) -> str:
    start = block.rfind("\n", 0, max(0, len(block) - 2)) + 1
    if not _TOTALS.match(block, start):
        return block
    skips.skip("totals row")
    return block[:start]
