"""Parquet files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ml.errors import InputError
from ml.flows.readers import limits
from ml.flows.readers.archives import InputFile
from ml.flows.readers.numbers import Decimal
from ml.flows.readers.raw_records import ColumnRequest, key
from ml.flows.readers.skip_counter import SkipCounter, quoted
from ml.flows.readers.timestamps import SECONDS
from ml.flows.storage import check_format

_CELLS_PER_BATCH = 2**21
_SAMPLE_ROWS = 1_000


class Parquet:
    """Columns keep the file's types, except that nested ones are left out."""

    sparse = False
    decimal: Decimal = "."

    def __init__(self, member: InputFile, file: IO[bytes]) -> None:
        self.name, self.required = member.name, member.named
        self._progress = member.advance
        size = file.seek(0, os.SEEK_END)
        with self._as_input_error():
            self._file = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False, thrift_container_size_limit=100_000)
            self._check(size)
            self._columns = [field.name for field in self._file.schema_arrow if not pa.types.is_nested(field.type)]
            first = next(self._file.iter_batches(_SAMPLE_ROWS, columns=self._columns), None)
            self.sample = _plain(
                self._file.schema_arrow.empty_table().select(self._columns) if first is None else first
            )

    def batches(self, request: ColumnRequest, skips: SkipCounter) -> Iterator[pa.Table]:
        columns = [name for name in self._columns if key(name) in request.types]
        done = 0
        with self._as_input_error():
            for batch in self._file.iter_batches(min(2**16, _CELLS_PER_BATCH // max(len(columns), 1)), columns=columns):
                done += batch.num_rows
                self._progress(done / self._file.metadata.num_rows)
                yield _plain(batch)

    def _check(self, size: int) -> None:
        about = self._file.metadata
        limits.check_columns(self.name, about.num_columns)
        check_format(self.name, about)
        groups = [about.row_group(index).total_byte_size for index in range(about.num_row_groups)]
        # Runs of one value take no room even when unpacked, so every cell counts as at least a byte.
        limits.check_unpacked(self.name, max(sum(groups), about.num_rows * about.num_columns), size)

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{self.name} is a cut-off or damaged Parquet file ({quoted(error)}): copy it again."
            ) from None


def _plain(batch: pa.RecordBatch | pa.Table) -> pa.Table:
    """Numbers, times and plain strings only, under names without padding. Durations become seconds."""
    kept = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_timestamp, pa.types.is_boolean)
    # Parquet's reader does not check that text is UTF-8.
    batch.validate(full=True)
    columns = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if pa.types.is_duration(column.type):
            column = pc.multiply(column.cast(pa.int64()).cast(pa.float64(), safe=False), SECONDS[column.type.unit])
        elif pa.types.is_timestamp(column.type) and column.type.tz:
            # The moments are the same in any zone, and the file may name one that does not exist.
            column = column.cast(pa.timestamp(column.type.unit, "UTC"))
        elif not any(is_kind(column.type) for is_kind in kept):
            column = column.cast(pa.string())
        columns[name.strip()] = column
    return pa.table(columns)
