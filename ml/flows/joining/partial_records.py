"""How a reader says that its records are parts of conversations, and what it knows about how they belong together.

A reader sets `Reader.partial`, and may add any of the `HINTS` to its columns. A hint is null where it is not known.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

import pyarrow as pa

CONNECTION_ID = "join_id"
"""The source's own name for the connection. Records that have one are joined by it and their ends, at any distance."""
BEGINS = "join_begins"
"""True if the record holds the start of its connection, as a create event does. False if it continues one."""
ENDS = "join_ends"
"""True if the record is the last of its connection, as a teardown event is. False if another is sure to follow."""
FROM_CLIENT = "join_from_client"
"""True if the source knows `src` to be the client, and False if it knows `dst` to be."""
EITHER_FLAGS = "join_flags"
"""The TCP flags of a record that does not say which side set them."""
REPORTER = "join_reporter"
"""Where the record was made, if several places may report the same traffic. Only one of them is counted."""

HINTS = {
    CONNECTION_ID: pa.string(),
    BEGINS: pa.bool_(),
    ENDS: pa.bool_(),
    FROM_CLIENT: pa.bool_(),
    EITHER_FLAGS: pa.int32(),
    REPORTER: pa.string(),
}
KEY_COLUMNS = ("time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")
"""Records that lack one of these columns cannot be joined."""
_METADATA_KEY = b"flowglass.partial"


@dataclass(frozen=True)
class RecordSplitting:
    """The way in which a source splits conversations. A record's time and duration are those of what it counts."""

    one_way: bool = False
    """Each direction has its own records, with the sender as `src`. The `dst_` counts are given, as 0."""
    totals: bool = False
    """A record counts all since the connection began, as snapshots do, and so replaces the earlier ones."""
    idle: float = 60.0
    """The longest pause, in seconds, between two records of a conversation that is not known to be open."""
    sums: tuple[str, ...] = ()
    """Native columns that are added up. Any other keeps the client's first value, or with `totals` the last."""
    sides: tuple[tuple[str, str], ...] = ()
    """Pairs of native columns, the source's and the destination's, that change places in a record turned round."""
    durations: tuple[str, ...] = ()
    """Native columns that become the whole conversation's duration, in seconds."""

    def stamped(self, schema: pa.Schema) -> pa.Schema:
        """Marks a live source's batch, whose records are joined only after they have been pushed and stored."""
        return schema.with_metadata({**(schema.metadata or {}), _METADATA_KEY: json.dumps(asdict(self)).encode()})

    @classmethod
    def of(cls, schema: pa.Schema) -> Self | None:
        """What a batch was stamped with. A remote sensor may have written that, so only what fits the table is kept."""
        if _METADATA_KEY not in (schema.metadata or {}) or not set(KEY_COLUMNS) <= set(schema.names):
            return None
        numeric = {column.name for column in schema if ":" in column.name and column.type == pa.float64()}
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            stated = json.loads(schema.metadata[_METADATA_KEY])
            return cls(
                bool(stated["one_way"]),
                bool(stated["totals"]),
                min(86_400.0, max(0.0, float(stated["idle"]))),
                tuple(name for name in stated["sums"][:64] if name in numeric),
                tuple((src, dst) for src, dst in stated["sides"][:64] if {src, dst} <= numeric),
                tuple(name for name in stated["durations"][:64] if name in numeric),
            )
        return None
