"""Events on disk, in time order, so that a search can skip most of a file by its statistics."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ml.events.table import SCHEMA

ROW_GROUP = 16_384
_YEAR_9000 = 221_845_392_000_000_000


def in_time_order(parts: Iterable[pa.Table]) -> pa.Table:
    """Events that fit in memory, as one table."""
    return with_times(pa.concat_tables([SCHEMA.empty_table(), *parts])).sort_by("time")


def with_times(events: pa.Table) -> pa.Table:
    """Those whose time SQL can hold. A damaged file can give any other."""
    times = events["time"].cast(pa.int64())
    possible = pc.and_(pc.greater_equal(times, 0), pc.less(times, _YEAR_9000))
    return events if pc.all(possible, skip_nulls=False).as_py() else events.filter(possible)


class EventWriter:
    """Writes events that come in time order. Leaving its block finishes the file."""

    def __init__(self, path: Path) -> None:
        self._writer = pq.ParquetWriter(path, SCHEMA, compression="zstd", sorting_columns=[pq.SortingColumn(0)])
        self._held, self.rows = SCHEMA.empty_table(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._writer:
            if len(self._held) and not failure:
                self._writer.write_table(self._held)

    def add(self, events: pa.Table) -> None:
        self._held, self.rows = pa.concat_tables([self._held, events]), self.rows + len(events)
        if whole := len(self._held) // ROW_GROUP * ROW_GROUP:
            self._writer.write_table(self._held.slice(0, whole), ROW_GROUP)
            self._held = self._held.slice(whole)


def write_events(parts: Iterable[pa.Table], path: Path) -> int:
    """Write events that come in time order, and return their number."""
    with EventWriter(path) as writer:
        for part in parts:
            writer.add(part)
    return writer.rows


def read_events(path: Path, *, latest_first: bool = False) -> Iterator[pa.Table]:
    """Each row group of a file."""
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups)[:: -1 if latest_first else 1]:
            yield as_events(file.read_row_group(group))


def as_events(table: pa.Table) -> pa.Table:
    """A table in this release's schema. Another release may have written it with fewer or more columns."""
    columns = (table[it.name] if it.name in table.column_names else pa.nulls(len(table), it.type) for it in SCHEMA)
    return pa.table(list(columns), SCHEMA.names).cast(SCHEMA)
