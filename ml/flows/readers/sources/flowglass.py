"""Flow tables and scored flows that Flowglass wrote."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import DIALECTS, columns_of
from ml.flows.joining.partial_records import HINTS, RecordSplitting
from ml.flows.labels import GROUPS, UNLABELLED
from ml.flows.readers.contract import COARSE_LABEL, Columns, Keys, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import RawRecords, key
from ml.flows.table import COMMON, dialect_of, native, plain_name

_SCORED = {"alert", "score", "family", "pathway"}
_GROUPS = {group.lower(): group for group in GROUPS}


class Flowglass(Reader):
    format = "Flowglass table"

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.coverage = Coverage.of(sample.schema)
        self.partial = RecordSplitting.of(sample.schema)
        prefixes = (dialect_of(name.lower()) for name in sample.names)
        self.dialect = next((prefix for prefix in prefixes if prefix in DIALECTS), "flowglass")
        defined = columns_of(self.dialect)
        self._types = {name: column.type for name, column in defined.items() if sample.find(name)}
        known = set(map(key, defined))
        for name in sorted(sample.names):
            if dialect_of(name.lower()) == self.dialect and key(name) not in known:
                is_number = sample.holds_numbers(name)
                self._types[native(self.dialect, plain_name(name).lower())] = pa.float64() if is_number else pa.string()

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        # Other tables have these plain names too, in other units, so scoring columns or a dialect's column are
        # required.
        return _SCORED.issubset(keys) or any(dialect_of(name.lower()) in DIALECTS for name in keys.values())

    def convert(self, records: RawRecords) -> Columns:
        def number(name: str, kind: pa.DataType) -> pa.Array:
            if kind == pa.float64():
                return records.number(name)
            return records.count(name, 2**31 - 1 if kind == pa.int32() else 2**62).cast(kind)

        def text(name: str) -> pa.Array:
            if name == "community_id":
                return records.identifier(name)
            # Writing CSV puts an apostrophe before what a spreadsheet would run.
            return records.text(name, lambda cell: cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell)

        columns: Columns = {}
        for name, kind in ({name: column.type for name, column in COMMON.items()} | self._types).items():
            read = text if kind == pa.string() else partial(number, kind=kind)
            if name == "time":
                read = records.time
            elif name.endswith("_ip") and name in COMMON:
                read = partial(records.address, lenient=True)
            if records.find(name):
                columns |= self.take(records, name, read, name)
        if columns.pop("group", None) is not None and "label" in columns:
            groups = records.text("group", lambda group: _GROUPS.get(group.lower()))
            # A class without a group was set aside on purpose, whatever its name suggests.
            columns[COARSE_LABEL] = pc.if_else(columns["label"].is_valid(), groups.fill_null(UNLABELLED), groups)
        if self.partial:
            # Only a live source's batch on its way to being joined has these.
            stored = {column.name: column.type for column in records.schema}
            columns |= {name: records.cells(name) for name, kind in HINTS.items() if stored.get(name) == kind}
        return columns
