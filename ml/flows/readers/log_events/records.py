"""A batch of one log's records, and the steps that turn its fields into columns of the event table."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.events.table import FAILURE, LONGEST_TEXT, MOST_ANSWERS, SCHEMA, SUCCESS
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import ColumnRequest, RawRecords, key
from ml.flows.readers.skip_counter import SkipCounter, printable
from ml.flows.readers.timestamps import UTC_TIME, TimeParser

TEXTS = pa.list_(pa.string())
LOCAL_NAME_SERVICES = {5353: "mdns", 5355: "llmnr", 137: "nbns"}
_URL = r"^[A-Za-z]{2,10}://"


class LogRecords(RawRecords):
    """Fields by any spelling of their name. `request` learns which were asked for, and as what."""

    def __init__(self, table: pa.Table, *, escaped: bool = False, unreadable: int = 0) -> None:
        self.unreadable = unreadable
        """How many lines of the batch could not be parsed."""
        self.request, self._escaped = ColumnRequest(), escaped
        super().__init__(table, ".", True, TimeParser(ReadOptions()), SkipCounter("the log"), self.request)

    def __getitem__(self, name: str) -> pa.Array:
        """Text as it was on the network."""
        cells = self.cells(name).cast(pa.string())
        if not self._escaped:
            return cells
        if (_bytes_of(cells) == ord("\\")).any():
            cells = pc.replace_substring_regex(cells, r"\\\\|\\x5c", r"\\")
        return replaced(cells, "(empty)", "")

    def flag(self, name: str) -> pa.Array:
        cells = self.cells(name, pa.bool_())
        return cells if cells.type == pa.bool_() else pc.equal(cells, "T")

    def texts(self, name: str) -> pa.Array:
        cells = self.cells(name, TEXTS)
        return cells if cells.type == TEXTS else pc.split_pattern(replaced(self[name], "", None), ",")

    def first(self, name: str) -> pa.Array:
        return first_of(self.texts(name))

    def moment(self, name: str) -> pa.Array:
        cells = self.cells(name, UTC_TIME)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), UTC_TIME)
        if cells.type != pa.string() or self._is_numeric(name):
            return self.time_parser.from_numbers(self.number(name, lenient=True), "", False, self.skips.note)
        return self.time_parser.from_text(cells, (), self.skips.note)

    def items(self, name: str, *fields: str) -> pa.Array:
        """A list of JSON objects, with these text fields of each."""
        return self.cells(name, pa.list_(pa.struct([(field, pa.string()) for field in fields])))

    def endpoints(self, *names: str) -> dict[str, pa.Array]:
        client, client_port, server, server_port = names
        return {
            "src_ip": self.address(client),
            "src_port": self.port(client_port),
            "dst_ip": self.address(server),
            "dst_port": self.port(server_port),
            "community_id": self["community_id"],
        }

    def events(self, kind: str, columns: Mapping[str, Any], keep: pa.Array | None = None) -> pa.Table:
        """One event for each record that is readable and kept."""
        table = event_table(len(self), {"kind": kind, **columns})
        self.dropped |= table["time"].is_null().to_numpy()
        usable = pa.array(~self.dropped)
        usable = usable if keep is None else pc.and_(usable, keep)
        return table if pc.all(usable, skip_nulls=False).as_py() else table.filter(usable)


def fields_of(convert: Callable[[LogRecords], object]) -> dict[str, pa.DataType]:
    """The fields that a function reads, so that no others are parsed."""
    records = LogRecords(pa.table({}))
    convert(records)
    return {name: records.request.types[key(name)] for name in records.request.names.values()}


def event_table(rows: int, columns: Mapping[str, Any]) -> pa.Table:
    """A column may be given as one value for all rows."""
    arrays = []
    for field in SCHEMA:
        values = columns.get(field.name)
        if values is None:
            arrays.append(pa.nulls(rows, field.type))
        elif isinstance(values, str | int):
            arrays.append(pa.repeat(pa.scalar(values, field.type), rows))
        else:
            values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
            arrays.append(_bounded(values) if values.type == pa.string() else values.cast(field.type))
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def each(values: pa.Array, read: Callable[[Any], str | None]) -> pa.Array:
    """A function of each value, called once for each distinct one."""
    encoded = values.dictionary_encode()
    return pa.array(map(read, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def replaced(values: pa.Array, old: str, new: str | None) -> pa.Array:
    same = pc.equal(values, old)
    return pc.if_else(same, pa.scalar(new, pa.string()), values) if same.true_count else values


def only(condition: pa.Array, values: pa.Array | str) -> pa.Array:
    return pc.if_else(condition, values, None)


def among(values: pa.Array, *wanted: object) -> pa.Array:
    return pc.is_in(values, pa.array(wanted, values.type))


def joined(separator: str, *parts: pa.Array) -> pa.Array:
    """Null where any part is."""
    return pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), separator)


def first_of(lists: pa.Array) -> pa.Array:
    filled = pc.greater(pc.list_value_length(lists), 0)
    return lists.values.take(only(filled, lists.offsets[:-1]))


def contains(values: pa.Array, letter: str) -> pa.Array:
    """Which values hold this ASCII character. NumPy finds a rare one several times as fast as Arrow does."""
    offsets = np.frombuffer(values.buffers()[1] or bytes(4), np.int32)[values.offset :][: len(values) + 1]
    places = np.flatnonzero(_bytes_of(values) == ord(letter))
    return pc.and_(pa.array(np.diff(np.searchsorted(places, offsets)) > 0), values.is_valid())


def outcome(succeeded: pa.Array) -> pa.Array:
    return pc.if_else(succeeded, SUCCESS, FAILURE)


def host_names(values: pa.Array) -> pa.Array:
    """In lower case, and without credentials, a port, brackets or a final dot."""
    if (_bytes_of(values) == ord("@")).any():
        values = pc.replace_substring_regex(values, "^.*@", "")
    if (_bytes_of(values) == ord(":")).any():
        hosts = values.dictionary_encode()
        bare = pc.replace_substring_regex(hosts.dictionary, r"^\[([^\]]*)\].*|^([^:]*):\d*$", r"\1\2")
        values = bare.take(hosts.indices)
    return domain_names(values)


def domain_names(values: pa.Array) -> pa.Array:
    values = pc.ascii_lower(values)
    return pc.ascii_rtrim(values, ".") if pc.ends_with(values, ".").true_count else values


def account_names(domain: pa.Array, user: pa.Array) -> pa.Array:
    user = replaced(user, "", None)
    return pc.coalesce(joined("\\", replaced(domain, "", None), user), user)


def share_names(paths: pa.Array) -> pa.Array:
    return each(paths, lambda path: path.rpartition("\\")[2].upper() or None)


def tls_versions(values: pa.Array) -> pa.Array:
    names = {"SSLv2": "SSL 2.0", "SSLv3": "SSL 3.0", "TLSv1": "TLS 1.0", "UNDETERMINED": None}
    names |= {f"TLSv1{minor}": f"TLS 1.{minor}" for minor in range(4)}
    return each(values, lambda name: names.get(name.partition("-")[0], name))


def answer_lists(values: pa.Array, rows: np.ndarray, answered: pa.Array) -> pa.Array:
    """Values gathered by their row, which must ascend. A row that was not answered is null."""
    kept = values.is_valid().to_numpy(zero_copy_only=False)
    values, rows = values.filter(kept), rows[kept]
    counts = np.bincount(rows, minlength=len(answered))
    if counts.max(initial=0) > MOST_ANSWERS:
        values = values.filter(ranks(rows) < MOST_ANSWERS)
    offsets = pa.array(np.r_[0, np.minimum(counts, MOST_ANSWERS).cumsum()], pa.int32())
    return pa.ListArray.from_arrays(offsets, _bounded(domain_names(values)), mask=pc.invert(answered))


def ranks(groups: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones come before it."""
    order = np.argsort(groups, kind="stable")
    found = np.empty(len(groups), np.int64)
    found[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return found


def http_target(method: pa.Array, host: pa.Array, target: pa.Array) -> dict[str, pa.Array]:
    """The name, path and detail of requests. Values in a query may be passwords, and are removed."""
    tunnel = among(method, "CONNECT")
    absolute = pc.match_substring_regex(target, _URL).fill_null(False)
    if absolute.true_count:
        url = pc.extract_regex(target.filter(absolute), _URL + "(?P<host>[^/?#]*)(?P<path>.*)").flatten()
        host = pc.replace_with_mask(host, absolute, url[0])
        target = pc.replace_with_mask(target, absolute, replaced(url[1], "", "/"))
    host, target = pc.if_else(tunnel, target, host), only(pc.invert(tunnel), target)
    with_values = contains(target, "=")
    path, rest = pc.extract_regex(target.filter(with_values), "(?s)^(?P<path>[^;?]*)(?P<rest>.*)").flatten()
    target = pc.replace_with_mask(
        target, with_values, joined("", path, pc.replace_substring_regex(rest, "=[^&]*", "="))
    )
    return {"name": host_names(host), "resource": target, "detail": only(pc.or_(tunnel, absolute), "proxied")}


def _bytes_of(values: pa.Array) -> np.ndarray:
    return np.frombuffer(values.buffers()[2] or b"", np.uint8)


def _bounded(values: pa.Array) -> pa.Array:
    data = _bytes_of(values)
    if data.min(initial=32) < 32 or data.max(initial=0) > 126:
        odd = pc.match_substring_regex(values, "[^ -~]").fill_null(False)
        values = pc.replace_with_mask(
            values, odd, each(values.filter(odd), lambda text: printable(text[:LONGEST_TEXT]))
        )
    if (pc.max(pc.binary_length(values)).as_py() or 0) > LONGEST_TEXT:
        values = pc.utf8_slice_codeunits(values, 0, LONGEST_TEXT)
    return values
