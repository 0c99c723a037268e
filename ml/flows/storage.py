"""Flow tables on disk."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ml.errors import InputError
from ml.files import replacing

FORMAT_KEY = b"flowglass.format"
FORMAT_VERSION = 1
# Small enough that opening one flow reads little, large enough to compress well.
ROW_GROUP = 32_768


def write_table(batches: Iterable[pa.Table], path: Path) -> int:
    """Write batches to a `.parquet` or `.csv` file, replacing it atomically, and return the number of rows."""
    kind = path.suffix.lower()
    if kind not in (".parquet", ".csv"):
        raise InputError(f"The output must end in .parquet or .csv, but it is named {path.name}.")
    rows = 0
    with replacing(path) as scratch, ExitStack() as stack:
        writer = None
        for batch in batches:
            if kind == ".csv":
                batch = _inert(batch)
                writer = writer or stack.enter_context(pyarrow.csv.CSVWriter(scratch, batch.schema))
                writer.write_table(batch)
            else:
                writer = writer or stack.enter_context(_parquet_writer(scratch, batch.schema))
                writer.write_table(batch, row_group_size=ROW_GROUP)
            rows += batch.num_rows
        if writer is None:
            raise InputError("The input holds no flows, so there is nothing to write.")
    return rows


def read_rows(path: Path, rows: Sequence[int] | np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
    """Rows of a Parquet file by position, in the order asked, reading only the row groups that hold them."""
    with pq.ParquetFile(path) as file:
        sizes = np.array([file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)])
        starts = np.cumsum(sizes) - sizes
        wanted = np.asarray(rows, dtype=np.int64)
        homes = np.searchsorted(starts, wanted, side="right") - 1
        parts = [
            file.read_row_group(group, columns=columns).take(wanted[homes == group] - starts[group])
            for group in np.unique(homes)
        ]
        if not parts:
            return file.read_row_groups([], columns=columns)
    return pa.concat_tables(parts).take(np.argsort(np.argsort(homes, kind="stable")))


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    stamped = schema.with_metadata({**(schema.metadata or {}), FORMAT_KEY: str(FORMAT_VERSION).encode()})
    text = [column.name for column in schema if pa.types.is_string(column.type)]
    return pq.ParquetWriter(path, stamped, use_dictionary=text, write_statistics=False)


def _inert(batch: pa.Table) -> pa.Table:
    """Quote text that a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    for index, column in enumerate(batch.schema):
        if pa.types.is_string(column.type):
            quoted = pc.replace_substring_regex(batch[index], r"^([=+\-@\t\r].)", r"'\1")
            batch = batch.set_column(index, column, quoted)
    return batch
