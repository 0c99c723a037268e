"""One reader for each source of flows. `ml.flows.dialects.DIALECTS` lists them."""

from pkgutil import resolve_name

from ml.errors import NeedsMapping
from ml.flows.dialects import DIALECTS
from ml.flows.readers.contract import Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import RawRecords, by_key
from ml.flows.readers.skip_counter import printable
from ml.flows.readers.sources.mapped import Mapped

READERS: tuple[type[Reader], ...] = tuple(
    dict.fromkeys(resolve_name(f"{__name__}.{each.reader}") for each in DIALECTS.values() if each.reader)
)


def reader_for(sample: RawRecords, options: ReadOptions) -> Reader:
    """The user's mapping if there is one, or else the first reader that knows these columns."""
    if options.mapping:
        return Mapped(sample, options)
    keys = by_key(sample.names)
    for reader in READERS:
        if reader.recognises(keys):
            return reader(sample, options)
    listed = ", ".join(sample.names[:4]) + (", ..." if len(sample.names) > 4 else "")
    raise NeedsMapping(
        f"{sample.skips.name} is a table, but its columns ({printable(listed)}) match no known format: "
        "say what they hold with a column mapping (--mapping)."
    )
