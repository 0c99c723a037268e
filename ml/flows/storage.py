"""Flow tables on disk."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ml.errors import InputError
from ml.runtime.atomic_files import atomic_write

FORMAT_KEY = b"flowglass.format"
FORMAT_VERSION = 1
# Small enough that opening one flow reads little, large enough to compress well.
ROW_GROUP = 32_768
# Smaller row groups make scattered reads faster, but in a very large file their metadata would fill memory.
_FIRST_ROWS, _FIRST_GROUP = 2_000_000, 8_192


def write_table(batches: Iterable[pa.Table], path: Path) -> int:
    """Write batches to a `.parquet` or `.csv` file, replacing it atomically, and return the number of rows."""
    kind = path.suffix.lower()
    if kind not in (".parquet", ".csv"):
        raise InputError(f"The output must end in .parquet or .csv, but it is named {path.name}.")
    rows = 0
    with atomic_write(path) as scratch, ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        # Each batch is written while the next is made.
        writer = writing = None
        for batch in batches:
            if writing:
                writing.result()
            if kind == ".csv":
                batch = _escape_formulas(batch)
                writer = writer or stack.enter_context(pyarrow.csv.CSVWriter(scratch, batch.schema))
                writing = pool.submit(writer.write_table, batch)
            else:
                writer = writer or stack.enter_context(_parquet_writer(scratch, batch.schema))
                writing = pool.submit(writer.write_table, batch, _FIRST_GROUP if rows < _FIRST_ROWS else ROW_GROUP)
            rows += batch.num_rows
        if writing is None:
            raise InputError("The input holds no flows, so there is nothing to write.")
        writing.result()
    return rows


class FlowFileReader:
    """A Parquet file of flows that never changes, read by row group."""

    def __init__(self, path: Path) -> None:
        self._path, self._footer = path, _footer(path)
        self.columns, self.flows = self._footer.columns, self._footer.metadata.num_rows

    def rows(self, rows: Sequence[int] | np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        """Rows by position, in the order asked, with whichever of `columns` the file has."""
        wanted, starts, present = np.asarray(rows, dtype=np.int64), self._footer.starts, self._present(columns)
        row_groups = np.searchsorted(starts, wanted, side="right") - 1
        with self._open() as file:
            parts = [
                file.read_row_group(group, present, use_threads=False).take(wanted[row_groups == group] - starts[group])
                for group in np.unique(row_groups)
            ]
            if not parts:
                return file.read_row_groups([], present)
        return pa.concat_tables(parts).take(np.argsort(np.argsort(row_groups, kind="stable")))

    def groups(self, columns: Sequence[str], *, before: int | None = None) -> Iterator[tuple[int, pa.Table]]:
        """Each row group and its first row. With `before`, those that start before that row, last first."""
        starts, present = self._footer.starts, self._present(columns)
        order = range(len(starts)) if before is None else np.flatnonzero(starts < before)[::-1]
        with self._open() as file:
            for group in order:
                yield int(starts[group]), file.read_row_group(group, present, use_threads=False)

    def _open(self) -> pq.ParquetFile:
        return pq.ParquetFile(self._path, metadata=self._footer.metadata, pre_buffer=False)

    def _present(self, columns: Sequence[str] | None) -> list[str] | None:
        return None if columns is None else [name for name in columns if name in self.columns]


class _Footer(NamedTuple):
    metadata: pq.FileMetaData
    columns: list[str]
    starts: np.ndarray


@lru_cache(maxsize=8)
def _footer(path: Path) -> _Footer:
    """A large file's footer takes longer to parse than one of its row groups."""
    with pq.ParquetFile(path) as file:
        check_format("A stored flow file", file.metadata)
        sizes = np.array([file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)], np.int64)
        return _Footer(file.metadata, file.schema_arrow.names, np.cumsum(sizes) - sizes)


def check_format(name: str, metadata: pq.FileMetaData) -> None:
    if (metadata.metadata or {}).get(FORMAT_KEY, b"1") not in (str(n + 1).encode() for n in range(FORMAT_VERSION)):
        raise InputError(f"{name} was written by a newer Flowglass: upgrade to read it.")


def read_rows(path: Path, rows: Sequence[int] | np.ndarray) -> pa.Table:
    return FlowFileReader(path).rows(rows)


def time_span(path: Path) -> tuple[datetime | None, datetime | None]:
    """When the earliest and the latest flow of a Parquet file began."""
    import pyarrow.compute as pc

    with pq.ParquetFile(path) as file:
        batches = file.iter_batches(columns=["time"]) if "time" in file.schema_arrow.names else ()
        ends = [end for batch in batches for end in pc.min_max(batch["time"]).as_py().values() if end]
    return min(ends, default=None), max(ends, default=None)


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    stamped = schema.with_metadata({**(schema.metadata or {}), FORMAT_KEY: str(FORMAT_VERSION).encode()})
    text = [column.name for column in schema if pa.types.is_string(column.type)]
    return pq.ParquetWriter(path, stamped, use_dictionary=text, write_statistics=False)


def _escape_formulas(batch: pa.Table) -> pa.Table:
    """Quote text that a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    for index, column in enumerate(batch.schema):
        if pa.types.is_string(column.type):
            quoted = pc.replace_substring_regex(batch[index], r"^([=+\-@\t\r].)", r"'\1")
            batch = batch.set_column(index, column, quoted)
    return batch
