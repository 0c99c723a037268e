"""What the readers of cloud and firewall logs share."""

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.readers.contract import Columns, Reader
from ml.flows.readers.protocols import payload, payload_without_packets
from ml.flows.readers.raw_records import RawRecords
from ml.flows.table import TCP

SIDES = ("src", "dst")
COUNTS = ("src_packets", "dst_packets", "src_bytes", "dst_bytes")
_LONGEST_SECONDS = 1e9
_MOST_OPTIONS = 40


class TrafficLog(Reader):
    def as_payload(self, columns: Columns, link: int | pa.Array = 0) -> Columns:
        """Both sides' bytes without their headers, whether or not the log counts packets."""
        rows = len(next(iter(columns.values())))
        protocol, address = columns.get("protocol", pa.nulls(rows, pa.int32())), columns.get("src_ip")
        link_bytes = link if isinstance(link, int) else link.to_numpy(zero_copy_only=False)
        sizes = {}
        for side, other in (SIDES, SIDES[::-1]):
            if (counted := columns.get(f"{side}_bytes")) is None:
                continue
            packets = columns.get(f"{side}_packets", pa.nulls(rows, pa.int64()))
            size = payload(counted, packets, protocol, address, link=link_bytes)
            if size.null_count > counted.null_count:
                guess = payload_without_packets(counted, columns.get(f"{other}_bytes"), protocol, address, link_bytes)
                size = pc.coalesce(size, guess)
            if (answers := columns.get(f"{other}_packets")) is not None:
                # What is left of SYNs that nobody answered is their options.
                bare = pc.less_equal(pc.divide(size, _MOST_OPTIONS), packets)
                unanswered = pc.and_(pc.equal(protocol, TCP), pc.equal(answers, 0))
                size = pc.if_else(pc.and_(bare, unanswered).fill_null(False), 0, size)
            sizes[f"{side}_bytes"] = size
        return sizes

    def labels(self, records: RawRecords) -> Columns:
        """A column that someone added to an export. The log's own categories are not classes."""
        return self.take(records, "label", records.text, "Label") if records.find("Label") else {}


def seconds_between(start: pa.Array, end: pa.Array) -> pa.Array:
    micros = pc.max_element_wise(pc.subtract(end, start).cast(pa.int64()), 0, skip_nulls=False)
    return pc.divide(micros.cast(pa.float64(), safe=False), 1e6)


def started(end: pa.Array, seconds: pa.Array) -> pa.Array:
    """The start of a session that is logged with the time of its end."""
    micros = pc.multiply(pc.min_element_wise(seconds.fill_null(0.0), _LONGEST_SECONDS), 1e6)
    return pc.subtract(end, micros.cast(pa.int64(), safe=False).cast(pa.duration("us")))


def one_way(columns: Columns) -> Columns:
    """The receiver's counts and flags in a record of one direction."""
    return {
        f"dst_{name}": pa.repeat(pa.scalar(0, sent.type), len(sent))
        for name in ("packets", "bytes", "flags")
        if (sent := columns.get(f"src_{name}")) is not None
    }


def not_yet_counted(columns: Columns, rows: pa.Array) -> Columns:
    """The counts, with null in these rows. A zero there would read as a connection that nobody answered."""
    rows = rows.fill_null(False)
    return {name: pc.if_else(rows, None, columns[name]) for name in COUNTS if name in columns}


def blocked(columns: Columns, rows: pa.Array) -> Columns:
    """The counts, for a log that leaves out those of a blocked attempt: no data passed, and the server sent nothing."""
    rows = rows.fill_null(False)
    counts = {name: pc.if_else(rows, columns[name].fill_null(0), columns[name]) for name in COUNTS if name in columns}
    if (sent := counts.get("src_packets")) is not None:
        # Without a first packet, there would have been nothing to block.
        counts["src_packets"] = pc.if_else(rows, pc.max_element_wise(sent, 1), sent)
    return counts


def among(values: pa.Array, *words: str) -> pa.Array:
    return pc.is_in(values, pa.array(words))
