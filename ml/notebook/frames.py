"""Files and DataFrames as input. A DataFrame goes through a temporary Parquet file, and so through the same readers."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ml.errors import InputError
from ml.flows.readers import ReadOptions, read_flows
from ml.flows.readers.stream import TableStream
from ml.flows.receipt import Receipt
from ml.runtime.terminal import print_line, progress_bar

File = str | PathLike[str]
Data: TypeAlias = pd.DataFrame | File | Iterable[File]

_NAME = "the DataFrame"


@dataclass
class NotebookInput:
    paths: list[Path]
    index: pd.Index | None = None
    """A DataFrame's labels for the rows in `paths`."""

    def labels(self, receipt: Receipt, read: ReadOptions) -> pd.Index:
        """An index label for each flow that was read. They must line up exactly, since results are joined by them.

        A flow that was made of several rows has the label of the first.
        """
        if self.index is None:
            return pd.RangeIndex(receipt.flows)
        if receipt.flows + receipt.joined != len(self.index):
            raise InputError(
                f"Some rows of the DataFrame are not flows ({_skipped(receipt)}), so results would not line up with "
                "its index: drop those rows, or use what ml.read makes of it."
            )
        if not receipt.joined:
            return self.index
        stream = TableStream(self.paths, read)
        stream.first_rows = []
        for _ in stream:
            pass
        return self.index[stream.first_rows]

    def position(self, row: Hashable, read: ReadOptions) -> int:
        """Where among the flows the one with this label is."""
        if self.index is None:
            found: Any = row
        else:
            stream = read_flows(self.paths, read)
            for _ in stream:
                pass
            labels = self.labels(stream.receipt, read)
            found = labels.get_loc(row) if row in labels else None
        if not pd.api.types.is_integer(found):
            raise InputError(f"Expected the index label of exactly one flow, and {row!r} is not one.")
        return int(found)


@contextmanager
def opened(data: Data) -> Iterator[NotebookInput]:
    if not isinstance(data, pd.DataFrame):
        yield NotebookInput(
            [Path(path).expanduser() for path in ([data] if isinstance(data, str | PathLike) else data)]
        )
        return
    frame = data.dropna(how="all")
    with TemporaryDirectory(prefix="flowglass-") as folder:
        path = Path(folder, _NAME)
        # Packed, a large and regular table could pass the readers' limit on how far a file may expand.
        pq.write_table(_as_table(frame), path, compression="none", use_dictionary=False, write_statistics=False)
        yield NotebookInput([path], frame.index)


def read(data: Data, **options: Any) -> pd.DataFrame:
    """The flow table of captures, logs, tables or a DataFrame in a known layout. `attrs["receipt"]` accounts for it.

    The options are those of `flowglass inspect`, such as `time_zone`, `groups` and `mapping`.
    """
    with opened(data) as source, progress_bar("Reading") as progress:
        stream = read_flows(source.paths, ReadOptions(**options))
        frame = as_frame(progress.track(stream))
        if source.index is not None and len(source.index) == len(frame) + stream.receipt.joined:
            frame.index = source.labels(stream.receipt, ReadOptions(**options))
    frame.attrs["receipt"] = stream.receipt.as_json()
    print_notes(stream.receipt)
    return frame


def as_frame(batches: Iterable[pa.Table]) -> pd.DataFrame:
    """Whole numbers stay whole where some are missing, as ports are for ARP."""
    tables = list(batches)
    whole = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}
    return pa.concat_tables(tables).to_pandas(types_mapper=whole.get) if tables else pd.DataFrame()


def print_notes(receipt: Receipt) -> None:
    for note in [*receipt.notes, *([f"Skipped: {_skipped(receipt)}."] if receipt.skipped else [])]:
        print_line(note, err=True)


def _skipped(receipt: Receipt) -> str:
    return ", ".join(f"{count:,} × {reason}" for reason, count in receipt.skipped.most_common())


def _as_table(frame: pd.DataFrame) -> pa.Table:
    """Its columns, and the named levels of its index. A column of mixed types becomes text, as it was in its CSV."""
    columns = {str(name): frame.index.get_level_values(name) for name in frame.index.names if name is not None}
    # Of two columns with one name the first counts, as in a file.
    columns |= {str(name): column for name, column in frame.loc[:, ~frame.columns.duplicated()].items()}
    return pa.table(
        {
            name: pa.array(column.astype("str") if column.dtype == object else column, from_pandas=True)
            for name, column in columns.items()
        }
    )
