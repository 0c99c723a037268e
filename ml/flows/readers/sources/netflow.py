"""The NF-* datasets, with or without addresses."""

from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.dialects.netflow import DIALECT
from ml.flows.readers.protocols import only_for
from ml.flows.readers.reader import Columns, Reader
from ml.flows.readers.records import Records
from ml.flows.table import TCP

# Before version 3, durations were subtracted the wrong way round in 32 bits of microseconds.
_WRAP_SECONDS = 4294.967
_LONGEST_SECONDS = 600.0


class NetFlow(Reader):
    format = "NetFlow dataset"
    dialect = DIALECT
    signature = ("IN_BYTES", "IN_PKTS", "OUT_BYTES", "OUT_PKTS", "FLOW_DURATION_MILLISECONDS")
    flag_names: ClassVar = {"0": "Benign", "1": "Attack"}

    def convert(self, records: Records) -> Columns:
        take = partial(self.take, records)
        columns = self.natives(records) | self.labels(records)
        columns |= take("time", partial(records.time, unit="ms", epoch=True), "FLOW_START_MILLISECONDS")
        columns |= self.endpoints(
            records, ("IPV4_SRC_ADDR|IPV6_SRC_ADDR", "L4_SRC_PORT", "IPV4_DST_ADDR|IPV6_DST_ADDR", "L4_DST_PORT")
        )
        columns |= take("protocol", records.protocol, "PROTOCOL")
        columns |= take("duration", partial(records.amount, per_unit=1e3), "FLOW_DURATION_MILLISECONDS")
        if "time" not in columns:
            columns["duration"] = _unwrapped(columns["duration"], records)
        for side, way, who in (("src", "IN", "CLIENT"), ("dst", "OUT", "SERVER")):
            columns |= take(f"{side}_packets", records.count, f"{way}_PKTS")
            columns |= take(f"{side}_bytes", records.count, f"{way}_BYTES")
            if "protocol" in columns and records.find(f"{who}_TCP_FLAGS"):
                flags = records.count(f"{who}_TCP_FLAGS", 255).cast(pa.int32())
                columns[f"{side}_flags"] = only_for(columns["protocol"], [TCP], flags)
            columns |= self.without_headers(columns, side, exact_flags=True)
        return columns


def _unwrapped(seconds: pa.Array, records: Records) -> pa.Array:
    true = pc.round(pc.subtract(_WRAP_SECONDS, seconds), 3)
    wrapped = pc.and_(pc.greater_equal(true, 0.0), pc.less(true, _LONGEST_SECONDS))
    if wrapped.true_count:
        records.ledger.note("Durations just under 4,294,967 ms are an overflow in the exporter, and were repaired.")
    return pc.if_else(wrapped, true, seconds)
