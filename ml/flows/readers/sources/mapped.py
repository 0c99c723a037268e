"""Any other table, read as the user's mapping says."""

import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import NotFlows
from ml.flows.coverage import Coverage
from ml.flows.labels import clean_label
from ml.flows.readers.contract import Columns
from ml.flows.readers.options import BYTE_UNITS, ColumnRole, ReadOptions
from ml.flows.readers.protocols import ETHERNET
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.skip_counter import printable
from ml.flows.readers.sources.traffic_log import TrafficLog
from ml.flows.readers.timestamps import SECONDS
from ml.flows.table import native


class Mapped(TrafficLog):
    format = "Mapped table"
    dialect = "table"

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        columns = options.mapping.columns if options.mapping else {}
        self._roles = {name: column for name, column in sorted(columns.items()) if column.role != "ignore"}
        self._with_headers = {each.role: each.unit for each in columns.values() if each.unit in BYTE_UNITS[1:]}
        if self._with_headers:
            self.coverage = Coverage(sizes="estimated")
        # The next file may well have no labels.
        if missing := [
            name for name, column in self._roles.items() if column.role != "label" and not sample.find(name)
        ]:
            raise NotFlows(
                f"{sample.skips.name} lacks columns that the mapping names ({printable(', '.join(missing[:4]))}): "
                "map this file afresh."
            )

    def convert(self, records: RawRecords) -> Columns:
        columns: Columns = {}
        for name, column in self._roles.items():
            is_own = column.role in ("feature", "category")
            target = (
                native(self.dialect, re.sub(r"\W+", "_", clean_label(name).lower()).strip("_"))
                if is_own
                else column.role
            )
            if records.find(name):
                columns |= self.take(records, target, _reader(records, column), name)
        counted = dict(columns)
        for role, unit in self._with_headers.items():
            columns[role] = self.as_payload(counted, ETHERNET * (unit == "frame bytes"))[role]
        return columns


def label_text(cell: str) -> str:
    """A numbered class is the same class when a spreadsheet writes 1.0 for 1."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", cell)


def _reader(records: RawRecords, column: ColumnRole) -> Callable[[str], pa.Array]:
    per_second = round(1 / SECONDS.get(column.unit, 1.0))
    readers: dict[str, Callable[[str], pa.Array]] = {
        "feature": lambda name: pc.divide(records.number(name), float(per_second)),
        "category": records.keyword,
        "label": partial(records.text, read=label_text),
        "time": partial(records.time, unit=column.unit),
        "protocol": records.protocol,
        "duration": partial(records.amount, per_unit=per_second),
        "ip": partial(records.address, lenient=True),
        "port": records.port,
        "packets": records.count,
        "bytes": records.count,
    }
    return readers[column.role.rpartition("_")[2]]
