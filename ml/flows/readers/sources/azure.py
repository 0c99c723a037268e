"""Azure's flow logs: those of network security groups (NSG), versions 1 and 2, and those of virtual networks (VNet).

A tuple marks a connection's beginning (B), continuation (C) or end (E), or a denied attempt (D). C and E count what
was sent since the tuple before.
"""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import BEGINS, ENDS, FROM_CLIENT, REPORTER, RecordSplitting
from ml.flows.readers.contract import Columns
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import ETHERNET, protocol_number
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.sources.traffic_log import TrafficLog, among, blocked, not_yet_counted
from ml.flows.table import TCP, UDP, native

DIALECT = "azure"

COLUMNS = define(
    DIALECT,
    [
        ("direction", CATEGORY, "Whether the connection came in to the interface (i) or went out (o)"),
        ("bytes sent", "bytes", "Bytes from the client, in whole frames"),
        ("bytes received", "bytes", "Bytes from the server, in whole frames"),
    ],
)
# NSG logs have the decision and then the state. VNet logs have the state and then the encryption.
FIELDS = (
    "time stamp", "source ip", "destination ip", "source port", "destination port", "protocol", "direction",
    "decision or state", "state or encryption", "packets sent", "bytes sent", "packets received", "bytes received",
)  # fmt: skip
RESOURCE = "resource"


class Azure(TrafficLog):
    format = "Azure flow log"
    dialect = DIALECT
    signature = FIELDS
    # An open connection has a tuple every five minutes.
    partial = RecordSplitting(idle=660.0, sums=(native(DIALECT, "bytes sent"), native(DIALECT, "bytes received")))

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.coverage = Coverage(sizes="estimated", time_resolution=1.0)
        if len(sample) and sample.cells("state or encryption").null_count == len(sample):
            self.coverage = Coverage(sizes="none", packets=False, durations=False, time_resolution=1.0)

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        first, second = records.keyword("decision or state"), records.keyword("state or encryption")
        state = pc.if_else(pc.equal(first, "a"), second, first)
        columns = self.native_columns(records) | take("time", partial(records.time, epoch=True), "time stamp")
        columns |= self.endpoints(records, ("source ip", "source port", "destination ip", "destination port"))
        columns["protocol"] = records.text("protocol", _protocol, pa.int32())
        columns["duration"] = pc.if_else(state.is_null(), pa.scalar(None, pa.float64()), 0.0)
        for side, way in (("src", "sent"), ("dst", "received")):
            columns |= take(f"{side}_packets", records.count, f"packets {way}")
            columns |= take(f"{side}_bytes", records.count, f"bytes {way}")
        columns |= not_yet_counted(columns, pc.equal(pc.add(columns["src_packets"], columns["dst_packets"]), 0))
        columns |= blocked(columns, among(state, "d"))
        return (
            columns
            | self.as_payload(columns, ETHERNET)
            | {
                BEGINS: pc.invert(among(state, "c", "e")),
                ENDS: pc.invert(among(state, "b", "c")),
                FROM_CLIENT: pa.repeat(True, len(records)),
                REPORTER: pc.binary_join_element_wise(records.cells("direction"), records.cells(RESOURCE), " "),
            }
        )


def _protocol(text: str) -> int | None:
    return {"T": TCP, "U": UDP}.get(text) or protocol_number(text)
