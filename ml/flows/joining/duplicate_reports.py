"""Drops the second report of a flow that two places logged, such as the network interfaces at both of its ends."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.joining.partial_records import REPORTER

_ENDS = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")
_REMEMBERED = 250_000


class ReporterFilter:
    """Keeps only the records of whoever first reported a direction of a conversation. It remembers the latest ones."""

    def __init__(self) -> None:
        self._directions = self._reporters = pa.array([], pa.string())

    def first_reports(self, records: pa.Table) -> pa.Table:
        if REPORTER not in records.column_names or not len(records):
            return records
        ends = [records[name].cast(pa.string()).fill_null("") for name in _ENDS if name in records.column_names]
        directions = pa.concat_arrays([self._directions, *pc.binary_join_element_wise(*ends, " ").chunks])
        reporters = pa.concat_arrays([self._reporters, *records[REPORTER].fill_null("").chunks])
        codes, known = directions.dictionary_encode().indices.to_numpy(), len(self._directions)
        first = np.unique(codes, return_index=True)[1]
        kept = pc.equal(reporters[known:], reporters.take(first[codes[known:]]))
        latest = first[-_REMEMBERED:]
        self._directions, self._reporters = directions.take(latest), reporters.take(latest)
        return records.filter(kept)
