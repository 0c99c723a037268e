"""The traffic log of Palo Alto's PAN-OS, from syslog or exported as CSV."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import CONNECTION_ID, ENDS, FROM_CLIENT, RecordSplitting
from ml.flows.readers.contract import Columns
from ml.flows.readers.protocols import ETHERNET
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.sources.traffic_log import TrafficLog, among, not_yet_counted, started

DIALECT = "panos"

COLUMNS = define(
    DIALECT,
    [
        ("Destination Port", "", "Port of the server"),
        ("Application", CATEGORY, "Application that the firewall recognised"),
        ("Action", CATEGORY, "What the firewall did with the session"),
        ("Repeat Count", "flows", "Sessions of the same hosts and application that the line stands for"),
        ("Bytes Sent", "bytes", "Bytes from the client, in whole frames"),
        ("Bytes Received", "bytes", "Bytes from the server, in whole frames"),
    ],
)
_PLACES = {
    1: "Receive Time", 3: "Type", 4: "Threat/Content Type", 6: "Generate Time", 7: "Source address",
    8: "Destination address", 14: "Application", 22: "Session ID", 23: "Repeat Count", 24: "Source Port",
    25: "Destination Port", 29: "IP Protocol", 30: "Action", 32: "Bytes Sent", 33: "Bytes Received", 35: "Start Time",
    36: "Elapsed Time (sec)", 44: "Packets Sent", 45: "Packets Received", 46: "Session End Reason",
}  # fmt: skip
FIELDS = [_PLACES.get(place, "") for place in range(max(_PLACES) + 1)]
"""The fields of a syslog row that are read, in their places and under the names of the CSV export."""


class PanOs(TrafficLog):
    format = "Palo Alto traffic log"
    dialect = DIALECT
    signature = ("Receive Time", "Source address", "Destination address", "IP Protocol", "Bytes Sent")
    coverage = Coverage(sizes="estimated", time_resolution=1.0)
    partial = RecordSplitting(totals=True)

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        records.skip(pc.not_equal(records.keyword("Type"), "traffic"), "not a traffic log")
        columns = self.native_columns(records) | take("duration", records.amount, "Elapsed Time (sec)")
        columns |= take("time", records.time, "Start Time", "Generate Time", "Receive Time")
        if "duration" in columns and not records.find("Start Time"):
            columns["time"] = started(columns["time"], columns["duration"])
        columns |= self.endpoints(records, ("Source address", "Source Port", "Destination address", "Destination Port"))
        columns |= take("protocol", records.protocol, "IP Protocol")
        columns |= take("end_reason", records.keyword, "Session End Reason")
        for side, way in (("src", "Sent"), ("dst", "Received")):
            columns |= take(f"{side}_packets", records.count, f"Packets {way}", f"pkts_{way}")
            columns |= take(f"{side}_bytes", records.count, f"Bytes {way}")
        begun = among(records.keyword("Threat/Content Type"), "start")
        columns |= not_yet_counted(columns, begun) | self.labels(records)
        session = records.identifier("Session ID")
        return (
            columns
            | self.as_payload(columns, ETHERNET)
            | {
                # Every packet that is dropped before it has a session is logged as session 0.
                CONNECTION_ID: pc.if_else(pc.equal(session, "0"), None, session),
                ENDS: pc.invert(begun),
                FROM_CLIENT: pa.repeat(True, len(records)),
            }
        )
