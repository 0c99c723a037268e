"""The limits and format of one pushed batch of flows, shared by the sensor and the server."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ml.errors import InputError, NoFlows
from ml.flows.dialects import columns_of
from ml.flows.readers.archives import InputFiles
from ml.flows.readers.limits import MIB
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.stream import TableStream
from ml.flows.table import HOST_AND_TIME, PIECES

MOST_BYTES = 32 * MIB
MOST_UNPACKED = 256 * MIB
MOST_FLOWS = 250_000
MOST_CELLS = 30_000_000
NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}"


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError(
            "A sensor's name has up to 64 letters, digits and _ . @ - and begins with a letter or a digit."
        )


def as_parquet(flows: pa.Table, metadata: dict[bytes, str] | None = None) -> bytes:
    out = pa.BufferOutputStream()
    with pq.ParquetWriter(out, flows.schema, compression="zstd", write_statistics=False, store_schema=False) as writer:
        writer.write_table(flows)
        writer.add_key_value_metadata({**(flows.schema.metadata or {}), **(metadata or {})})
    return out.getvalue().to_pybytes()


def read_batch(path: Path, options: ReadOptions | None = None) -> tuple[pa.Table, dict[str, int]]:
    """A file's flows, which may be none or wait to be joined, and how many other records it has, by reason."""
    _check_unpacked(path)
    parts = []
    try:
        stream = TableStream([path], options or ReadOptions(), live=True)
        for part in stream:
            if missing := [name for name in HOST_AND_TIME if name not in part.column_names]:
                raise InputError(f"A sensor's flows need a time and both addresses, and these lack {missing[0]}.")
            if stream.receipt.flows > (most := min(MOST_FLOWS, MOST_CELLS // part.num_columns)):
                raise InputError(f"A push may hold {most:,} of these flows: send smaller batches.")
            parts.append(part)
    except NoFlows as none:
        # A slice of a log may well hold nothing but other events.
        return pa.table({}), none.skipped
    return _with_pieces(pa.concat_tables(parts), path), dict(stream.receipt.skipped)


def _check_unpacked(path: Path) -> None:
    """Records that are not flows cost time too, and the limit on flows would never stop them."""
    size = 0
    for member in InputFiles([path]):
        while part := member.stream.read(MIB):
            if (size := size + len(part)) > MOST_UNPACKED:
                raise InputError(f"A push may unpack to {MOST_UNPACKED // MIB} MiB: send smaller batches.")


def _with_pieces(batch: pa.Table, path: Path) -> pa.Table:
    """A remote sensor sends the pieces that some models need, and the readers pass over nested columns."""
    try:
        with pq.ParquetFile(path) as file:
            about, expected = file.metadata, {name: each.type for name, each in columns_of("cicids2017").items()}
            groups = [about.row_group(index) for index in range(about.num_row_groups)]
            cells = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
            kind = file.schema_arrow.field(PIECES).type
            known = pa.types.is_list(kind) and pa.types.is_struct(kind.value_type)
            known = known and all(expected.get(part.name) == part.type for part in kind.value_type)
            if not known or about.num_rows != batch.num_rows or cells > MOST_CELLS:
                return batch
            return batch.append_column(PIECES, file.read([PIECES])[PIECES])
    except (pa.ArrowException, KeyError, OSError):
        return batch
