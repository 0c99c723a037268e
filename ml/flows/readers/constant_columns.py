"""Finds the columns of a labelled dataset that hold one value throughout, from which no model can learn."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.readers.skip_counter import printable
from ml.flows.table import dialect_of, plain_name

# In fewer flows, many columns are constant by chance.
_FEWEST_FLOWS = 20
_MOST_NAMED = 100


class ConstantColumns:
    """Takes a dataset's batches one by one. A column is no longer looked at once it has shown two values."""

    def __init__(self) -> None:
        self._values: dict[str, set[object]] = {}
        self._flows = 0

    def add(self, batch: pa.Table) -> None:
        if "label" not in batch.column_names:
            return
        self._flows += len(batch)
        for name in filter(dialect_of, batch.column_names):
            if len(values := self._values.setdefault(name, set())) < 2:
                values.update(pc.min_max(batch[name]).as_py().values())
                if batch[name].null_count:
                    values.add(None)

    def notes(self, spellings: Mapping[str, str]) -> list[str]:
        names = [spellings.get(name, plain_name(name)) for name, values in self._values.items() if len(values) == 1]
        if not names or self._flows < _FEWEST_FLOWS:
            return []
        listed = printable(", ".join(names[:_MOST_NAMED])) + ", ..." * (len(names) > _MOST_NAMED)
        return [f"Constant columns, which tell no class from another ({len(names):,}): {listed}."]
