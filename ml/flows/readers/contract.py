"""The contract of a reader: recognise a source by its column names, and map its records to the flow table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar

import pyarrow as pa

from ml.flows.coverage import Coverage
from ml.flows.dialects import columns_of
from ml.flows.joining.partial_records import RecordSplitting
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import payload
from ml.flows.readers.raw_records import RawRecords, key
from ml.flows.table import plain_name

Columns = dict[str, pa.Array]
Keys = Mapping[str, str]
"""A file's column names, by their normalised form."""

# Label columns, from the most detailed to the least.
_LABELS = (
    "attack_cat", "detailed-label", "Attack", "Attack Type", "Attack Category", "Attack Name", "Label", "Labels",
    "Attack Label", "Class", "Category", "Target",
)  # fmt: skip
COARSE_LABEL = "verdict"
"""A second label column that a reader may give. It decides the group where the label's name does not."""


class Reader(ABC):
    """One is made for each file, from its first records. `convert` must ask every batch for the same columns."""

    format: str
    dialect: str
    signature: ClassVar[Sequence[str]] = ()
    """Columns that together belong to this source alone."""
    omits_unset: ClassVar[bool] = False
    """Whether the source's JSON omits unset fields, so that the first records may not show them all."""
    flag_names: ClassVar[dict[str, str]] = {}
    """Class names for the numbers in the source's label column."""
    coverage = Coverage()
    """What the source can show. What the file has no columns for is taken off by the stream."""
    partial: RecordSplitting | None = None
    """Set if several records may describe one conversation. Like `coverage`, it may depend on the first records."""
    completes: ClassVar[bool] = False
    """Whether a file of whole records is joined too, and so given `partial`, when it is read with partial ones."""

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        self.spellings: dict[str, str] = {}

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return all(key(name) in keys for name in cls.signature)

    @classmethod
    def header_for(cls, row: Sequence[str]) -> list[str] | None:
        """Column names, if this row starts one of the source's files that have no header."""
        return None

    @abstractmethod
    def convert(self, records: RawRecords) -> Columns:
        """The flow table's columns, one value for each record."""

    def take(self, records: RawRecords, column: str, read: Callable[[str], pa.Array], *names: str) -> Columns:
        """A column read from the first of `names` that the file has, or nothing."""
        name = records.find(*names) or (names[0] if self.omits_unset and records.may_have(names[0]) else None)
        if name is None:
            return {}
        self.spellings[column] = name
        return {column: read(name)}

    def endpoints(self, records: RawRecords, names: Iterable[str]) -> Columns:
        """The client's address and port, then the server's. Each name may list other spellings after a bar."""
        columns: Columns = {}
        for column, name in zip(("src_ip", "src_port", "dst_ip", "dst_port"), names, strict=True):
            read = records.address if column.endswith("ip") else records.port
            columns |= self.take(records, column, read, *name.split("|"))
        return columns

    def native_columns(
        self,
        records: RawRecords,
        aliases: Mapping[str, Sequence[str]] | None = None,
        readers: Mapping[str, Callable[[str], pa.Array]] | None = None,
    ) -> Columns:
        """Those of the dialect's own columns that the file has."""
        columns: Columns = {}
        for column in columns_of(self.dialect).values():
            name = plain_name(column.name)
            read = (readers or {}).get(name) or (records.keyword if column.type == pa.string() else records.number)
            columns |= self.take(records, column.name, read, name, *(aliases or {}).get(name, ()))
        return columns

    def without_headers(self, columns: Columns, side: str, link: int = 0, exact_flags: bool = False) -> Columns:
        """One side's bytes as payload. The column is removed if the packet count or the protocol is missing."""
        name = f"{side}_bytes"
        counted = columns.pop(name, None)
        if counted is None or f"{side}_packets" not in columns or "protocol" not in columns:
            return {}
        flags = columns.get(f"{side}_flags") if exact_flags else None
        return {
            name: payload(counted, columns[f"{side}_packets"], columns["protocol"], columns.get("src_ip"), flags, link)
        }

    def labels(self, records: RawRecords) -> Columns:
        """The most detailed label column, and the next as `COARSE_LABEL`."""
        found = [spelled for name in _LABELS if (spelled := records.find(name))]
        if found:
            self.spellings["label"] = found[0]
        return {
            column: records.text(name, lambda text: self.flag_names.get(text.removesuffix(".0"), text))
            for column, name in zip(("label", COARSE_LABEL), found, strict=False)
        }
