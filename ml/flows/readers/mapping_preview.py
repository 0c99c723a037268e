"""Previews a table that no reader recognises, and proposes a role and a unit for each column."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from ml.errors import NeedsMapping, NotFlows
from ml.flows.labels import group_of, is_label_like
from ml.flows.readers import limits
from ml.flows.readers.archives import InputFiles
from ml.flows.readers.formats import TableFile, tables_in
from ml.flows.readers.options import SHARED_ROLES, ColumnRole, Mapping, ReadOptions, Role, Unit
from ml.flows.readers.raw_records import ColumnRequest, RawRecords, key
from ml.flows.readers.skip_counter import SkipCounter
from ml.flows.readers.sources.mapped import label_text
from ml.flows.readers.timestamps import TimeParser
from ml.flows.table import BENIGN

__all__ = ["ColumnPreview", "Mapping", "NeedsMapping", "TablePreview", "preview"]

_SAMPLES = 5
_LABEL_ROWS = 1_000_000
_FEW_VALUES = 50

_CLIENT = r"(src|source|s|client|orig|fwd|forward|in|sent|tx|up|upload)"
_SERVER = r"(dst|dest|destination|d|server|resp|bwd|backward|out|received|rcvd|recv|rx|down|download)"
_SIDED = {
    "ip": r"(ip(v[46])?(addr|address)?|addr|address|host)",
    "port": r"(transport)?port",
    "packets": r"(packets|pkts|pkt)",
    "bytes": r"(ip|payload|frame)?(bytes|octets)",
}
# Matched against a column's key, less any unit at its end.
_ROLE_NAMES: dict[Any, str] = {
    "protocol": r"(ip|transport)?proto(col)?(type|id|identifier|number)?",
    "duration": r"(flow|session)?(dur|duration|elapsed)(time)?",
    "time": r"(flow)?(ts|time|timestamp|date|datetime|when|s(tart)?time|start|started|first|firstseen|begin)(utc)?",
} | {
    f"{side}_{what}": f"{who}{name}|{name}{who}"
    for side, who in (("src", _CLIENT), ("dst", _SERVER))
    for what, name in _SIDED.items()
}
_UNIT_WORDS: dict[Unit, str] = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "us|μs|usecs?|micros|microseconds?",
    "ns": "ns|nanos|nanoseconds?",
}
_IDENTIFIERS = {"id", "uid", "uuid", "index", "idx", "row", "no", "unnamed", "seq", "mac", "timestamp", "date"}
_ADDRESS = r"^\s*((\d{1,3}\.){3}\d{1,3}|[0-9a-fA-F]*(:[0-9a-fA-F]*){2,7})\s*$"
_DATE = r"^\s*\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}\b[^.]*(\.\d+\D*.*)?$"


class ColumnPreview(BaseModel):
    name: str
    samples: list[str]
    role: Role
    unit: Unit
    values: list[str]
    """Every value in the first rows, where there are few enough for the column to be a label."""


class TablePreview(BaseModel):
    name: str
    signature: str
    """The same for every file with these columns, in any order or letter case."""
    columns: list[ColumnPreview]
    labels: dict[str, int]
    """The proposed label column's values, counted in up to a million rows."""
    benign: list[str]
    unlabelled: list[str]

    @property
    def mapping(self) -> Mapping:
        """The proposed mapping."""
        roles = {column.name: ColumnRole(role=column.role, unit=column.unit) for column in self.columns}
        return Mapping(columns=roles, benign=self.benign, unlabelled=self.unlabelled, signature=self.signature)


def preview(paths: Sequence[Path], options: ReadOptions | None = None) -> TablePreview:
    """Describe the first table in the input."""
    options = options or ReadOptions()
    refusals = []
    for table_file in tables_in(InputFiles(paths), options):
        if not isinstance(table_file, NotFlows):
            return _preview(table_file, options)
        refusals.append(table_file)
    raise refusals[0] if refusals else NotFlows("The archive is empty: choose one that holds a table.")


def _preview(table_file: TableFile, options: ReadOptions) -> TablePreview:
    def records(table: pa.Table, request: ColumnRequest) -> RawRecords:
        return RawRecords(
            table, table_file.decimal, table_file.sparse, TimeParser(options), SkipCounter(table_file.name), request
        )

    sample = records(table_file.sample, ColumnRequest())
    columns = [_propose(sample, name) for name in sample.names]
    candidates = [column for column in columns if column.role == "label"]
    # Prefer a column of class names to one of numbers, and a detailed label to a coarse one.
    label = max(candidates, key=lambda c: (any(map(group_of, c.values)), len(c.values)), default=None)
    taken: set[str] = set()
    for column in columns:
        if column.role in taken or (column.role == "label" and column is not label):
            column.role, column.unit = "ignore", ""
        elif column.role not in SHARED_ROLES:
            taken.add(column.role)

    labels: Counter[str] = Counter()
    if label:
        request = ColumnRequest({key(label.name): pa.string()}, {key(label.name): label.name})
        for table in table_file.batches(request, SkipCounter(table_file.name)):
            counts = pc.value_counts(records(table, request).text(label.name, label_text).drop_null())
            labels.update(dict(zip(*(part.to_pylist() for part in counts.flatten()), strict=True)))
            if labels.total() >= _LABEL_ROWS or len(labels) > limits.CLASSES:
                break
    keys = sorted(key(name) for name in sample.names if not key(name).startswith("unnamed"))
    return TablePreview(
        name=table_file.name,
        signature=hashlib.sha256(" ".join(keys).encode()).hexdigest()[:32],
        columns=columns,
        labels=dict(labels.most_common(limits.CLASSES)),
        benign=[
            name
            for name in labels
            if group_of(name) == BENIGN or name.lower() in ("0", "false", "ok", "good", "clean", "no")
        ],
        unlabelled=[name for name in labels if re.search(r"(?i)unknown|background|unlabel|no label|attempted", name)],
    )


def _propose(sample: RawRecords, name: str) -> ColumnPreview:
    cells = sample.text(name, label_text).drop_null()
    distinct = pc.unique(cells).to_pylist()
    role, unit = _role(sample, name, cells, len(distinct))
    values = distinct if len(distinct) <= _FEW_VALUES else []
    return ColumnPreview(
        name=name, samples=[text[:80] for text in distinct[:_SAMPLES]], role=role, unit=unit, values=values
    )


def _role(sample: RawRecords, name: str, cells: pa.Array, distinct: int) -> tuple[Role, Unit]:
    def mostly(pattern: str) -> bool:
        return bool(2 * pc.match_substring_regex(cells, pattern).true_count > len(cells))

    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    unit: Unit = next((u for u, said in _UNIT_WORDS.items() if words[1:] and re.fullmatch(said, words[-1])), "")
    stem = "".join(words[:-1] if unit else words)
    numeric = sample.holds_numbers(name)
    if is_label_like(name) or (not numeric and distinct <= _FEW_VALUES and _names_classes(cells)):
        return "label", ""
    role: Any = next((role for role, pattern in _ROLE_NAMES.items() if re.fullmatch(pattern, stem)), "")
    if role == "time" and (numeric or mostly(r"\d{4}|\d[-/.]\d+[-/.]\d")) and not mostly(r"^\d\d?:\d\d"):
        return role, unit
    if role == "protocol" or role.endswith("_ip"):
        return role, ""
    if role == "duration" and numeric:
        return role, unit or "s"
    if role.endswith("_bytes") and numeric and not unit:
        return role, "IP bytes" if re.search(
            "octets|ipbytes", stem
        ) else "frame bytes" if "frame" in stem else "payload bytes"
    if role.endswith(("_port", "_packets")) and numeric and not unit:
        return role, ""
    for side, who in (("src_ip", _CLIENT), ("dst_ip", _SERVER)):
        if re.fullmatch(who, stem) and mostly(_ADDRESS):
            return side, ""  # type: ignore[return-value]
    if mostly(_DATE) and not mostly(_ADDRESS):
        return "time", ""
    if role or not len(cells) or not _IDENTIFIERS.isdisjoint(words) or mostly(_ADDRESS):
        return "ignore", ""
    if numeric:
        return ("ignore", "") if _is_id_or_time(sample.number(name, lenient=True), stem) else ("feature", "")
    return ("category" if distinct <= max(_FEW_VALUES, len(cells) // 5) else "ignore"), ""


def _names_classes(cells: pa.Array) -> bool:
    groups = set(map(group_of, pc.unique(cells).to_pylist()))
    return BENIGN in groups and bool(groups - {BENIGN, None})


def _is_id_or_time(values: pa.Array, stem: str) -> bool:
    """Whether numbers count the rows, or are times counted from 1970."""
    steps = pc.pairwise_diff(values).drop_null()
    counts_rows = len(steps) >= 5 and pc.equal(steps, 1.0).false_count == 0
    return counts_rows or bool(
        re.search("time|seen|end|last|start|first", stem) and (pc.min(values).as_py() or 0) > 1e9
    )
