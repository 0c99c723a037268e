"""One reader for each source of flows."""

from ml.flows.readers.errors import NeedsMapping
from ml.flows.readers.ledger import printable
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.reader import Reader
from ml.flows.readers.records import Records, by_key
from ml.flows.readers.sources.argus import Argus
from ml.flows.readers.sources.cicflowmeter import CicFlowMeter
from ml.flows.readers.sources.ciciot2023 import CicIot2023
from ml.flows.readers.sources.flowglass import Flowglass
from ml.flows.readers.sources.h23q import H23q
from ml.flows.readers.sources.mapped import Mapped
from ml.flows.readers.sources.netflow import NetFlow
from ml.flows.readers.sources.nfdump import Nfdump
from ml.flows.readers.sources.suricata import Suricata
from ml.flows.readers.sources.unsw import Unsw
from ml.flows.readers.sources.zeek import Zeek

READERS: tuple[type[Reader], ...] = (
    CicFlowMeter,
    Unsw,
    NetFlow,
    Nfdump,
    Zeek,
    Suricata,
    Argus,
    CicIot2023,
    H23q,
    Flowglass,
)


def reader_for(sample: Records, options: ReadOptions) -> Reader:
    """The user's mapping if there is one, or else the first reader that knows these columns."""
    if options.mapping:
        return Mapped(sample, options)
    keys = by_key(sample.names)
    for reader in READERS:
        if reader.recognises(keys):
            return reader(sample, options)
    listed = ", ".join(sample.names[:4]) + (", ..." if len(sample.names) > 4 else "")
    raise NeedsMapping(
        f"{sample.ledger.name} is a table, but its columns ({printable(listed)}) match no known format: "
        "say what they hold with a column mapping (--mapping)."
    )
