"""A log file as batches of records, each of one log.

The readers of `formats` do not serve here. In these logs a quote is an ordinary character that an attacker may send,
fields hold lists, and one file may mix logs that give the same field different types.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json

from ml.events.table import filled_columns
from ml.flows.readers import limits
from ml.flows.readers.archives import InputFile
from ml.flows.readers.log_events.records import LogRecords, each
from ml.flows.readers.raw_records import key
from ml.flows.readers.timestamps import UTC_TIME

Fields = Mapping[str, pa.DataType]
BLOCK = 2**23
_LOG_OF_FIELD = {
    **{"conn_state": "conn", "trans_id": "dns", "established": "ssl", "client_initial_dcid": "quic"},
    **{"certificate.serial": "x509", "certificate_serial": "x509", "request_body_len": "http", "seen_bytes": "files"},
    **{"auth_attempts": "ssh", "reply_code": "ftp", "mailfrom": "smtp", "request_type": "kerberos"},
    **{"error_msg": "kerberos", "domainname": "ntlm", "share_type": "smb_mapping", "action": "smb_files"},
    **{"endpoint": "dce_rpc", "msg_types": "dhcp", "note": "notice"},
}
"""A field that tells each of Zeek's logs, for files that do not name theirs."""
_LOGS = frozenset(_LOG_OF_FIELD.values())
_LOG_IN_NAME = re.compile(rf"(?:^|/)((?:open_)?(?:{'|'.join(_LOGS)}))[.-][^/]*$")
_NAMED_LOG = r'"(?:_path|@stream|event_type)": ?"(?P<log>\w+)"'
_TELLING_FIELD = rf'"(?P<field>{"|".join(_LOG_OF_FIELD)})":'
_ZEEK_JSON = re.compile(rb'"(?:uids?|fuid|_path|peer_descr|certificate[._]serial|id[._]orig_h)":').search
_FILLED = re.compile(rb"\S").search
_HEADER = re.compile(rb"#(path|fields)\t([^\r\n]*)")


class LogFile:
    """Zeek's text or JSON, or Suricata's EVE. Any other file gives no batches."""

    def __init__(self, member: InputFile) -> None:
        self._stream, head = member.stream, member.head[: 2**16].lstrip(b"\xef\xbb\xbf \r\n")
        self._is_json = head.startswith(b"{")
        self.is_eve = self._is_json and b'"event_type"' in head
        self.is_zeek = not self.is_eve and bool(_ZEEK_JSON(head) if self._is_json else b"#fields\t" in head)
        self.log: str | None = None
        """The log that the whole file holds, if it says so."""
        if self.is_zeek and not self._is_json:
            self.log = next(
                (name.decode(errors="replace") for tag, name in _HEADER.findall(head) if tag == b"path"), None
            )
        elif self.is_zeek and (named := _LOG_IN_NAME.search(member.name.partition(" in ")[0])):
            held = {log for log, _ in _by_log(head, list(_LOGS))}
            self.log = named[1] if held <= {named[1].removeprefix("open_")} else None

    @property
    def holds_only_events(self) -> bool:
        return self.log in _LOGS and self.log != "conn"

    def batches(self, wanted: Mapping[str, Fields]) -> Iterator[tuple[str, Callable[[], LogRecords]]]:
        """The wanted logs' records, with their wanted fields. A batch is parsed when it is called, in any thread."""
        if self.log is None or self.log in wanted:
            yield from self._json(wanted) if self._is_json else self._text(wanted)

    def _blocks(self) -> Iterator[bytes]:
        while block := self._stream.read(BLOCK):
            block = block.removeprefix(b"\xef\xbb\xbf") + self._stream.readline(limits.LINE_CHARACTERS)
            yield block if block.isascii() else block.decode(errors="replace").encode()

    def _text(self, wanted: Mapping[str, Fields]) -> Iterator[tuple[str, Callable[[], LogRecords]]]:
        log, names = self.log, []
        for block in self._blocks():
            # Files that were concatenated each bring their own header.
            for comment, rows in _below_comments(block):
                if header := _HEADER.match(comment):
                    value = header[2].decode()
                    log, names = (value, []) if header[1] == b"path" else (log, value.split("\t")[: limits.COLUMNS])
                    log = log or next(filter(None, map(_LOG_OF_FIELD.get, names)), None)
                if log and log in wanted and names and _FILLED(rows):
                    yield log, partial(self._rows, rows, names, wanted[log])

    def _rows(self, rows: memoryview, names: list[str], fields: Fields) -> LogRecords:
        # Tools that add labels to the rows do not always add them to the header.
        widths = Counter(line.count(b"\t") + 1 for line in bytes(rows[: 2**16]).split(b"\n")[:-1] if line)
        width = min(widths.most_common(1)[0][0], limits.COLUMNS) if widths.total() > 2 else len(names)
        names = [*names, *[""] * width][:width]
        types = {key(name): kind for name, kind in fields.items()}
        numeric = {name: types[key(name)] in (pa.float64(), UTC_TIME) for name in names if key(name) in types}
        unreadable = 0

        def skip(row: object) -> str:
            nonlocal unreadable
            unreadable += 1
            return "skip"

        def parse(typed: bool) -> pa.Table:
            return pyarrow.csv.read_csv(
                pa.py_buffer(rows),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(rows) + 1),
                pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False, invalid_row_handler=None if typed else skip),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types={name: pa.float64() if typed and it else pa.string() for name, it in numeric.items()},
                    include_columns=list(numeric),
                    null_values=["-"],
                    strings_can_be_null=True,
                ),
            )

        try:
            table = parse(True) if numeric else pa.table({})
        except pa.ArrowInvalid:
            table = parse(False)
        return LogRecords(table, escaped=True, unreadable=unreadable)

    def _json(self, wanted: Mapping[str, Fields]) -> Iterator[tuple[str, Callable[[], LogRecords]]]:
        for block in self._blocks():
            for log, lines in [(self.log, block)] if self.log else _by_log(block, list(wanted)):
                yield log, partial(self._objects, lines, wanted[log])

    def _objects(self, lines: bytes, fields: Fields) -> LogRecords:
        time = pa.string() if self.is_eve or re.search(rb'"ts": ?"', lines[: 2**16]) else pa.float64()
        paths: dict[tuple[str, ...], pa.DataType] = {}
        for name, kind in fields.items():
            spellings = [tuple(name.split("."))] if self.is_eve else [(name,), (name.replace(".", "_"),)]
            paths |= dict.fromkeys(spellings, time if kind == UTC_TIME else kind)
        record, unreadable = _nested(paths), 0
        try:
            table = pyarrow.json.read_json(
                pa.py_buffer(lines),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
                pyarrow.json.ParseOptions(pa.schema(record), unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except pa.ArrowInvalid:
            rows = [_slowly(line, record) for line in filter(bytes.strip, lines.split(b"\n"))]
            table = pa.Table.from_pylist([row for row in rows if row is not None], pa.schema(record))
            unreadable = len(rows) - len(table)
        while any(pa.types.is_struct(column.type) for column in table.schema):
            table = table.flatten()
        return LogRecords(filled_columns(table), unreadable=unreadable)


def _slowly(line: bytes, record: pa.DataType) -> dict[str, Any] | None:
    try:
        return _fitted(json.loads(line), record) or {}
    except (ValueError, OverflowError, RecursionError):
        return None


def _below_comments(block: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each line that begins with #, with the lines up to the next. The first rows come with an empty comment."""
    data = np.frombuffer(block, np.uint8)
    marks = np.flatnonzero(data == ord("#")) if b"#" in block else np.empty(0, int)
    comment, start = b"", 0
    for mark in marks[(marks == 0) | (data[marks - 1] == ord("\n"))].tolist():
        yield comment, memoryview(block)[start:mark]
        start = block.find(b"\n", mark) + 1 or len(block)
        comment = block[mark:start]
    yield comment, memoryview(block)[start:]


def _by_log(block: bytes, wanted: list[str]) -> Iterator[tuple[str, bytes]]:
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    offsets = np.r_[0, ends, len(block)].astype(np.int32)
    lines = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(block))
    logs = pc.extract_regex(lines, _NAMED_LOG).flatten()[0]
    if logs.null_count == len(logs):
        logs = each(pc.extract_regex(lines, _TELLING_FIELD).flatten()[0], _LOG_OF_FIELD.get)
    found = set(pc.unique(logs).to_pylist())
    for log in filter(found.__contains__, wanted):
        own = lines.filter(pc.equal(logs, log))
        yield log, own.buffers()[2][: pc.sum(pc.binary_length(own)).as_py()].to_pybytes()


def _nested(paths: dict[tuple[str, ...], pa.DataType]) -> pa.DataType:
    if () in paths:
        return paths[()]
    names = dict.fromkeys(path[0] for path in paths)
    return pa.struct([(name, _nested({p[1:]: kind for p, kind in paths.items() if p[0] == name})) for name in names])


def _fitted(value: Any, kind: pa.DataType) -> Any:
    """A JSON value as this type, or None if it is of another."""
    if pa.types.is_struct(kind):
        return {it.name: _fitted(value.get(it.name), it.type) for it in kind} if isinstance(value, dict) else None
    if pa.types.is_list(kind):
        items = value if isinstance(value, list) else [value]
        return None if value is None else [_fitted(item, kind.value_type) for item in items]
    if not isinstance(value, str | int | float):
        return None
    if kind == pa.string():
        return str(value).encode(errors="replace")
    if kind == pa.bool_():
        return value in (True, "T", "true")
    return float(value) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(value)) else None
