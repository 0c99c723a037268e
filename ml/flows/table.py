"""The flow table: the columns that every reader and the meter yield.

A batch is a `pyarrow.Table`. All batches of one stream share one schema. A column that the source cannot supply is
left out, and a value that it cannot supply is null: nothing is invented.

A source's own columns are named `dialect:name` (see `native`), because one name means different things in different
tools. They hold float64 (null where missing or infinite) or, for categories, strings.
"""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Column:
    """A column's name, type, unit and one-line meaning."""

    name: str
    type: pa.DataType
    unit: str
    meaning: str


def _by_name(*columns: Column) -> dict[str, Column]:
    return {column.name: column for column in columns}


IDENTITY = _by_name(
    Column("time", pa.timestamp("us", "UTC"), "UTC", "When the flow began"),
    Column("src_ip", pa.string(), "", "Address of the client"),
    Column("src_port", pa.int32(), "", "Port of the client"),
    Column("dst_ip", pa.string(), "", "Address of the server"),
    Column("dst_port", pa.int32(), "", "Port of the server"),
    Column("protocol", pa.int32(), "", "IP protocol number; 2054, its EtherType, for ARP"),
    Column("community_id", pa.string(), "", "Community ID v1, which other sensors give the same flow"),
)
HOST_AND_TIME = ("time", "src_ip", "dst_ip")
"""What host context and the behaviours need of a flow."""

CORE = _by_name(
    Column("duration", pa.float64(), "s", "Time from the first packet to the last"),
    Column("src_packets", pa.int64(), "packets", "Packets sent by the client"),
    Column("dst_packets", pa.int64(), "packets", "Packets sent by the server"),
    Column("src_bytes", pa.int64(), "bytes", "Payload sent by the client, without headers"),
    Column("dst_bytes", pa.int64(), "bytes", "Payload sent by the server, without headers"),
)

CONNECTION = _by_name(
    Column("src_flags", pa.int32(), "", "Every TCP flag that the client set, as the header's bits"),
    Column("dst_flags", pa.int32(), "", "Every TCP flag that the server set, as the header's bits"),
    Column("end_reason", pa.string(), "", "Why the flow ended"),
)

LABEL = _by_name(
    Column("label", pa.string(), "", "The class as the source gives it; null where it gives none"),
    Column("group", pa.string(), "", "The class's group across sources; null where the flow is unlabelled"),
)

COMMON = IDENTITY | CORE | CONNECTION | LABEL

# A capture read for a model of another profile has this extra column: for each flow, a list of the rows that the
# other profile cuts it into, each a struct of that dialect's native columns. The list may be empty.
PIECES = "pieces"

BENIGN = "benign"
"""The group of harmless flows, and the family of flows that raise no alert."""
UNKNOWN = "unknown"
"""The family of alerts that fit no class."""

ICMP, TCP, UDP, ICMPV6, ARP = 1, 6, 17, 58, 2054
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))


def native(dialect: str, name: str) -> str:
    """The flow table's name for a source's own column."""
    return f"{dialect}:{name}"


def dialect_of(column: str) -> str | None:
    """The dialect that a column belongs to, or None for a column that all sources share."""
    dialect, separator, _ = column.partition(":")
    return dialect if separator else None


def needs_pieces(dialect: str | None) -> bool:
    """Whether a capture must be read with `PIECES` for a model of this dialect."""
    return dialect == "cicids2017"


def plain_name(column: str) -> str:
    """A column's name without its dialect."""
    return column.split(":", 1)[-1]
