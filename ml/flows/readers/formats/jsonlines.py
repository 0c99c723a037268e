"""One JSON object on each line. Nested fields are named with dots."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate, chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ml.errors import InputError, NotFlows
from ml.flows.readers import limits
from ml.flows.readers.numbers import Decimal
from ml.flows.readers.raw_records import ColumnRequest, key
from ml.flows.readers.skip_counter import SkipCounter, quoted

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_ALL_BUT_OPENINGS = bytes(set(range(256)) - set(b"[{\n"))
_Path = tuple[str, ...]
# Paths whose first field holds the record: Elasticsearch's hits, and AWS Network Firewall's EVE.
_ENVELOPES = (("_source",), ("fields", "@timestamp"), ("event", "event_type"))
_FLOW_EVENT = re.compile(r'"event_type": ?"(?:net)?flow"')
_BLOCKS_AHEAD = 8


def is_json(head: str) -> bool:
    return bool(re.match(r'\s*(?:(?://|```)[^\n]*\s*)?(\{\s*["{}]|\[\s*[\[{])', head))


class JsonLines:
    """Zeek's JSON logs, Suricata's EVE and similar logs."""

    sparse = True
    decimal: Decimal = "."

    def __init__(self, name: str, required: bool, head: str, blocks: Iterator[str]) -> None:
        self.name = name
        self._check_depth(head, head.encode())
        self._envelope: _Path = ()
        rows = list(self._objects(head, SkipCounter(name)))
        self._blocks = blocks
        if any(path[-1] == "event_type" for row in rows[:1] for path in row):
            rows += self._first_flow_events()
        self._envelope = next((path[:1] for row in rows[:1] for path in _ENVELOPES if _has(row, path)), ())
        rows = [self._unwrapped(row) for row in rows]
        if not rows:
            raise NotFlows(f"{name} is JSON, but not one whole object on each line: convert it, as with jq -c '.[]'.")
        first = {path: value for row in reversed(rows) for path, value in row.items() if value is not None}
        limits.check_columns(name, len(first))
        self._known: dict[str, dict[_Path, Any]] = {}
        """The first value at each path, by the normalised name. One file may have a field both nested and dotted."""
        for path, value in first.items():
            self._known.setdefault(key(".".join(path)), {})[path] = value
        self.sample = _united(_as_text(rows, list(first)))
        # Zeek's other logs come along whenever its folder is uploaded.
        self.required = required and "ts" not in self._known

    def batches(self, request: ColumnRequest, skips: SkipCounter) -> Iterator[pa.Table]:
        fields = self._fields(request)
        wrapped = {(*self._envelope, *path): kind for path, kind in fields.items()}
        options = pyarrow.json.ParseOptions(pa.schema(_nested(wrapped)), unexpected_field_behavior="ignore")
        for block in self._blocks:
            data = block.encode()
            self._check_depth(block, data)
            try:
                table = pyarrow.json.read_json(pa.py_buffer(data), pyarrow.json.ReadOptions(block_size=2**22), options)
            except pa.ArrowInvalid:
                table = _as_text(list(self._objects(block, skips)), list(fields))
            else:
                table = pa.Table.from_struct_array(table[self._envelope[0]]) if self._envelope else table
            while any(pa.types.is_struct(column.type) for column in table.schema):
                table = table.flatten()
            yield _united(table)

    def _first_flow_events(self) -> list[dict[_Path, Any]]:
        """Suricata logs a flow only when it has timed out, so a busy log starts with many megabytes of other events."""
        held, found = [], None
        for block in islice(self._blocks, _BLOCKS_AHEAD):
            held.append(block)
            if found := _FLOW_EVENT.search(block):
                break
        self._blocks = chain(held, self._blocks)
        if not found:
            return []
        lines = "\n".join(held[-1][held[-1].rfind("\n", 0, found.start()) + 1 :].split("\n", 10)[:10])
        self._check_depth(lines, lines.encode())
        return list(self._objects(lines, SkipCounter(self.name))) if len(held) > 1 else []

    def _unwrapped(self, row: dict[_Path, Any]) -> dict[_Path, Any]:
        if not self._envelope:
            return row
        return {path[1:]: value for path, value in row.items() if path[:1] == self._envelope and path[1:]}

    def _fields(self, request: ColumnRequest) -> dict[_Path, pa.DataType]:
        """Where each requested field is and its type: as first seen, or else as the reader expects."""
        parents = {path[0] for paths in self._known.values() for path in paths if len(path) == 1 and "." in path[0]}
        fields = {}
        for wanted, name in request.names.items():
            for path, value in self._known.get(wanted, {}).items():
                fields[path] = {bool: pa.bool_(), int: pa.float64(), float: pa.float64()}.get(type(value), pa.string())
            if wanted not in self._known:
                fields[(name,) if parents else tuple(name.split("."))] = request.types[wanted]
        return fields

    def _objects(self, block: str, skips: SkipCounter) -> Iterator[dict[_Path, Any]]:
        lines = block.split("\n")
        for line in filter(str.strip, lines):
            try:
                record = json.loads(line.strip().lstrip("\ufeff[").rstrip(",]") or "null")
            except ValueError:
                record = line
            if isinstance(record, dict):
                yield self._unwrapped(dict(_leaves(record, ())))
            elif record is not None and not line.startswith(("//", "```")):
                skips.damage("cut-off or broken JSON", 1, f"the line {quoted(line)} is not a JSON object")
                if skips.too_damaged(len(lines)):
                    return

    def _check_depth(self, block: str, data: bytes) -> None:
        # Only a line with that many opening brackets can be too deep, and few lines have.
        openings = data.translate(None, _ALL_BUT_OPENINGS).split(b"\n")
        if max(map(len, openings)) <= limits.JSON_DEPTH:
            return
        for line, opened in zip(block.split("\n"), openings, strict=True):
            if len(opened) > limits.JSON_DEPTH:
                steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", _STRING.sub("", line)))
                if max(accumulate(steps), default=0) > limits.JSON_DEPTH:
                    raise InputError(
                        f"{self.name} nests JSON deeper than the limit of {limits.JSON_DEPTH} levels: "
                        "export flat flow records."
                    )


def _has(row: dict[_Path, Any], start: _Path) -> bool:
    return any(path[: len(start)] == start for path in row)


def _leaves(record: dict[str, Any], path: _Path) -> Iterator[tuple[_Path, Any]]:
    for given, value in record.items():
        # JSON can spell half of a surrogate pair, which Arrow refuses.
        name = given if given.isascii() else given.encode(errors="replace").decode()
        if isinstance(value, dict):
            yield from _leaves(value, (*path, name))
        else:
            # Elasticsearch gives each of a hit's `fields` as a list.
            yield (*path, name), value[0] if isinstance(value, list) and len(value) == 1 else value


def _as_text(rows: list[dict[_Path, Any]], paths: list[_Path]) -> pa.Table:
    def cell(value: Any) -> bytes | None:
        return None if value is None else str(value).encode(errors="replace")

    columns = [pa.array([cell(row.get(path)) for row in rows], pa.string()) for path in paths]
    return pa.table(columns, names=[".".join(path) for path in paths])


def _united(table: pa.Table) -> pa.Table:
    """One column for each normalised name."""
    names: dict[str, str] = {}
    columns: dict[str, pa.ChunkedArray] = {}
    for spelled, column in zip(table.column_names, table.columns, strict=True):
        name = names.setdefault(key(spelled), spelled)
        if name in columns:
            kind = column.type if column.type == columns[name].type else pa.string()
            column = pc.coalesce(columns[name].cast(kind), column.cast(kind))
        columns[name] = column
    return pa.table(columns) if len(columns) < table.num_columns else table


def _nested(fields: dict[_Path, pa.DataType]) -> list[tuple[str, pa.DataType]]:
    return [
        (
            name,
            fields[name,]
            if (name,) in fields
            else pa.struct(_nested({p[1:]: t for p, t in fields.items() if p[0] == name})),
        )
        for name in dict.fromkeys(path[0] for path in fields)
    ]
