"""Events on disk, in time order, so that a search can skip most of a file by its statistics."""

from collections.abc import Iterable, Iterator
from pathlib import Path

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
    return events.filter(pc.and_(pc.greater_equal(times, 0), pc.less(times, _YEAR_9000)))


def write_events(parts: Iterable[pa.Table], path: Path) -> int:
    """Write events that come in time order, and return their number."""
    held, rows = SCHEMA.empty_table(), 0
    with pq.ParquetWriter(path, SCHEMA, compression="zstd", sorting_columns=[pq.SortingColumn(0)]) as writer:
        for part in parts:
            held, rows = pa.concat_tables([held, part]), rows + len(part)
            if whole := len(held) // ROW_GROUP * ROW_GROUP:
                writer.write_table(held.slice(0, whole), ROW_GROUP)
                held = held.slice(whole)
        if len(held):
            writer.write_table(held)
    return rows


def read_events(path: Path, *, latest_first: bool = False) -> Iterator[pa.Table]:
    """Each row group of a file."""
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups)[:: -1 if latest_first else 1]:
            yield as_events(file.read_row_group(group))


def as_events(table: pa.Table) -> pa.Table:
    """A table in this release's schema. Another release may have written it with fewer or more columns."""
    columns = (table[it.name] if it.name in table.column_names else pa.nulls(len(table), it.type) for it in SCHEMA)
    return pa.table(list(columns), SCHEMA.names).cast(SCHEMA)
