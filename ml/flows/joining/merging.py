"""The records of each conversation, merged into one row with the client as `src`."""

import numpy as np
import pyarrow as pa

from ml.flows.joining.conversations import Conversations
from ml.flows.joining.partial_records import RecordSplitting

_LARGEST_COUNT = 2.0**62


def merge(table: pa.Table, found: Conversations, partial: RecordSplitting) -> pa.Table:
    """One row for each conversation, in the order of `found`, with the table's schema."""
    if not table.num_rows:
        return table
    # A column that is not combined comes from the client's first record, or from the latest of running totals.
    preference = -found.end if partial.totals else found.turned
    chosen = np.lexsort((preference, found.number))[found.firsts]
    rows, turned = found.order[chosen], found.turned[chosen]
    latest = found.order[found.firsts + found.sizes - 1]
    names = table.schema.names
    columns = {name: table[name].take(latest if name == "end_reason" else rows) for name in names}

    def put(name: str, values: np.ndarray) -> None:
        unknown, kind = np.isnan(values), table.schema.field(name).type
        known = np.where(unknown, 0, values.clip(max=_LARGEST_COUNT))
        columns[name] = pa.array(known if kind == pa.float64() else known.astype(np.int64), mask=unknown).cast(kind)

    def sides(src: str, dst: str) -> list[np.ndarray]:
        """The client's and the server's values in each record."""
        pair = found.column(src, np.nan), found.column(dst, np.nan)
        return [np.where(found.turned, *pair[::-1]), np.where(found.turned, *pair)]

    def total(values: np.ndarray) -> np.ndarray:
        largest = found.each(np.fmax, values)
        return largest if partial.totals else found.each(np.add, np.nan_to_num(values)) + 0 * largest

    counted = (*partial.sums, "src_bytes", "src_packets")
    pairs = [(f"src_{name}", f"dst_{name}") for name in ("ip", "port", "bytes", "packets", "flags")]
    for src, dst in (*pairs, *partial.sides):
        if src in names and dst in names and src not in counted:
            # The ports of an ICMP flow are its type and code.
            swap = turned & ~found.is_icmp[chosen] if src == "src_port" else turned
            both = pa.chunked_array([*columns[src].chunks, *columns[dst].chunks], table.schema.field(src).type)
            places = np.arange(len(rows))
            columns[src], columns[dst] = both.take(places + len(rows) * swap), both.take(places + len(rows) * ~swap)

    values = {name: found.column(name, np.nan) for name in partial.sums if name in names}
    for pair in (*pairs[2:], *(pair for pair in partial.sides if pair[0] in counted)):
        values |= dict(zip(pair, sides(*pair), strict=True))
    for name in filter(names.__contains__, values):
        if name in pairs[-1]:
            bits = found.each(np.bitwise_or, np.nan_to_num(values[name]).astype(np.int32))
            put(name, bits + 0 * found.each(np.fmax, values[name]))
        elif name in pairs[-2] and not partial.totals:
            # A sum that leaves out some of the packets would be wrong.
            uncounted = np.isnan(values[name]) & (values[name.replace("packets", "bytes")] > 0)
            put(name, np.where(found.each(np.logical_or, uncounted), np.nan, total(values[name])))
        else:
            put(name, total(values[name]))

    columns["time"] = table["time"].take(found.order[found.firsts])
    span = np.round(found.each(np.maximum, found.end) - found.start[found.firsts], 6)
    longest = found.each(np.fmax, found.column("duration", np.nan))
    duration = np.where(span > np.nan_to_num(longest) + 1e-5, span, longest)
    for name in filter(names.__contains__, ("duration", *partial.durations)):
        put(name, duration)
    return pa.Table.from_arrays([columns[name] for name in names], schema=table.schema)
