"""The events of a batch. They travel in its flows' Parquet metadata, so that both are stored or neither is."""

from base64 import b64decode, b64encode

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ml.errors import InputError
from ml.events.storage import as_events, with_times
from ml.events.table import KINDS, LONGEST_TEXT, MOST_ANSWERS, SCHEMA, no_events
from ml.flows.readers.limits import MIB

METADATA_KEY = b"flowglass.events"
MOST_EVENTS = 500_000
MOST_TEXT = 256 * MIB
TOO_MANY = f"A push may hold {MOST_EVENTS:,} events with {MOST_TEXT // MIB} MiB of text: send smaller batches."
_TEXTS = [column.name for column in SCHEMA if column.type == pa.string()]


def as_metadata(events: pa.Table | None) -> dict[bytes, str]:
    if not events:
        return {}
    pq.write_table(events, out := pa.BufferOutputStream(), compression="zstd", write_statistics=False)
    return {METADATA_KEY: b64encode(out.getvalue()).decode()}


def from_metadata(about: pq.FileMetaData) -> pa.Table:
    """Any holder of a token may have written them, so they get the bounds that the parsers give."""
    if (encoded := (about.metadata or {}).get(METADATA_KEY)) is None:
        return no_events()
    try:
        events = _read(pa.py_buffer(b64decode(encoded)))
        events.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError("The push's events are damaged: send it again.") from error
    for name in _TEXTS:
        if events[name].null_count < len(events):
            events = _with(events, name, pc.utf8_slice_codeunits(events[name], 0, LONGEST_TEXT))
    answers = events["answers"].combine_chunks()
    texts = pc.utf8_slice_codeunits(answers.values, 0, LONGEST_TEXT)
    answers = pa.ListArray.from_arrays(answers.offsets, texts, mask=answers.is_null())
    events = _with(events, "answers", pc.list_slice(answers, 0, MOST_ANSWERS))
    # A newer sensor may know more kinds.
    return with_times(events.filter(pc.is_in(events["kind"], pa.array(KINDS))))


def _read(content: pa.Buffer) -> pa.Table:
    """A few bytes of Parquet can repeat a long text in every row, so text is measured before it is expanded."""
    about = pq.read_metadata(content)
    groups = [about.row_group(index) for index in range(about.num_row_groups)]
    parts = [group.column(at) for group in groups for at in range(group.num_columns)]
    too_large = max(about.num_rows, sum(group.num_rows for group in groups)) > MOST_EVENTS
    too_large |= sum(part.num_values for part in parts) > MOST_EVENTS * (len(SCHEMA) + MOST_ANSWERS // 4)
    if too_large or sum(part.total_uncompressed_size for part in parts) > MOST_TEXT:
        raise InputError(TOO_MANY)
    given = about.schema.to_arrow_schema()
    known = [column.name for column in SCHEMA if column.name in given.names]
    if any(given.field(name).type != SCHEMA.field(name).type for name in known):
        raise ValueError("a column has another type")
    paths = [about.schema.column(at).path for at in range(about.num_columns)]
    texts = [path for path in paths if path.partition(".")[0] in (*_TEXTS, "answers")]
    table = pq.ParquetFile(content, read_dictionary=texts).read(known)
    size = 0
    for column in table.columns:
        for chunk in (pc.list_flatten(column) if pa.types.is_list(column.type) else column).chunks:
            if pa.types.is_dictionary(chunk.type):
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices), min_count=0).as_py()
    if size > MOST_TEXT:
        raise InputError(TOO_MANY)
    return as_events(table)


def _with(events: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return events.set_column(SCHEMA.get_field_index(name), name, values)
