"""The limits and format of one pushed batch of flows and events, shared by the sensor and the server."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from app.sensors.batch_events import MOST_EVENTS, TOO_MANY, as_metadata, from_metadata
from ml.errors import InputError, NoFlows
from ml.events.storage import with_times
from ml.events.table import no_events
from ml.flows.dialects import columns_of
from ml.flows.readers.archives import InputFiles
from ml.flows.readers.limits import MIB
from ml.flows.readers.log_events.files import LogFile
from ml.flows.readers.log_events.stream import LogMemory, LogStream
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.stream import TableStream
from ml.flows.receipt import EventStream
from ml.flows.table import CORE, HOST_AND_TIME, IDENTITY, PIECES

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


class SensorBatch(NamedTuple):
    flows: pa.Table
    """There may be none, and they may wait to be joined."""
    skipped: dict[str, int]
    """How many records were no flows, by reason."""
    events: pa.Table


def as_parquet(flows: pa.Table, metadata: dict[bytes, str] | None = None, events: pa.Table | None = None) -> bytes:
    out = pa.BufferOutputStream()
    flows = flows if flows.num_columns else no_flows()
    with pq.ParquetWriter(out, flows.schema, compression="zstd", write_statistics=False, store_schema=False) as writer:
        writer.write_table(flows)
        writer.add_key_value_metadata({**(flows.schema.metadata or {}), **(metadata or {}), **as_metadata(events)})
    return out.getvalue().to_pybytes()


def no_flows() -> pa.Table:
    return pa.schema([(column.name, column.type) for column in (IDENTITY | CORE).values()]).empty_table()


def read_batch(path: Path, options: ReadOptions | None = None, memory: LogMemory | None = None) -> SensorBatch:
    """A push, or a slice of a followed log whose earlier slices are in `memory`."""
    _check_unpacked(path)
    try:
        about = pq.read_metadata(path)
    except (pa.ArrowException, OSError):
        return _read_log(path, options or ReadOptions(), memory)
    events = from_metadata(about)
    if events and not about.num_rows:
        return SensorBatch(pa.table({}), {}, events)
    flows, skipped, _ = _collected(partial(TableStream, [path], options or ReadOptions(), live=True))
    return SensorBatch(_with_pieces(flows, path), skipped, events)


def _read_log(path: Path, options: ReadOptions, memory: LogMemory | None) -> SensorBatch:
    batch = _collected(partial(LogStream, [path], options, live=True, memory=memory))
    if any(batch) or any(LogFile(member).holds_only_events for member in InputFiles([path])):
        return batch
    # A Zeek log of a kind that is never read must be refused, and only the readers of flows do that.
    return _collected(partial(TableStream, [path], options, live=True))


def _collected(opened: Callable[[], EventStream]) -> SensorBatch:
    parts, events = [], no_events()
    try:
        stream = opened()
        for part in stream:
            if missing := [name for name in HOST_AND_TIME if name not in part.column_names]:
                raise InputError(f"A sensor's flows need a time and both addresses, and these lack {missing[0]}.")
            if stream.receipt.flows > (most := min(MOST_FLOWS, MOST_CELLS // part.num_columns)):
                raise InputError(f"A push may hold {most:,} of these flows: send smaller batches.")
            parts.append(part)
            if len(events := pa.concat_tables([events, stream.take_events()])) > MOST_EVENTS:
                raise InputError(TOO_MANY)
    except NoFlows as none:
        # A slice of a log may well hold nothing that is read.
        return SensorBatch(pa.table({}), none.skipped, events)
    return SensorBatch(pa.concat_tables(parts), dict(stream.receipt.skipped), with_times(events))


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
