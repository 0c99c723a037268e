"""FortiGate's traffic log. A session is logged when it ends, and a long one every few minutes before that."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import CONNECTION_ID, ENDS, FROM_CLIENT, RecordSplitting
from ml.flows.readers.contract import Columns, Keys
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.sources.traffic_log import TrafficLog, among, blocked, not_yet_counted, started

DIALECT = "fortigate"

COLUMNS = define(
    DIALECT,
    [
        ("dstport", "", "Port of the server"),
        ("action", CATEGORY, "How the session ended, or deny"),
        ("sentbyte", "bytes", "Bytes from the client, with IP and transport headers"),
        ("rcvdbyte", "bytes", "Bytes from the server, with IP and transport headers"),
    ],
)
# The last digits of `logid` say what a line is.
INTERIM, _FAILURE_NOTICE = 20, 11


class FortiGate(TrafficLog):
    format = "FortiGate traffic log"
    dialect = DIALECT
    omits_unset = True
    coverage = Coverage(sizes="estimated", time_resolution=1.0)
    partial = RecordSplitting(totals=True)

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return {"logid", "type"} <= set(keys) and not {"subtype", "srcip", "eventtime"}.isdisjoint(keys)

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        kind, action = records.number("logid", lenient=True), records.keyword("action")
        records.skip(pc.invert(among(records.keyword("type"), "traffic")), "not a traffic log")
        # The session that such a notice is about has a line of its own.
        records.skip(pc.equal(kind, _FAILURE_NOTICE), "notice of a failed connection")
        columns = self.native_columns(records) | self.endpoints(records, ("srcip", "srcport", "dstip", "dstport"))
        columns |= take("protocol", records.protocol, "proto")
        records.skip(pc.or_(records.address("srcip").is_null(), records.address("dstip").is_null()), "no addresses")
        columns["duration"] = records.amount("duration").fill_null(0.0)
        columns["time"] = started(_logged(records), columns["duration"])
        for side, way in (("src", "sent"), ("dst", "rcvd")):
            columns |= take(f"{side}_packets", records.count, f"{way}pkt")
            columns |= take(f"{side}_bytes", records.count, f"{way}byte")
        begun = among(action, "start")
        columns |= not_yet_counted(columns, begun)
        columns |= blocked(columns, among(action, "deny"))
        session = records.identifier("sessionid")
        return (
            columns
            | self.as_payload(columns)
            | {
                "end_reason": action,
                CONNECTION_ID: pc.if_else(pc.equal(session, "0"), None, session),
                ENDS: pc.invert(pc.or_(begun, pc.equal(kind, INTERIM).fill_null(False))),
                FROM_CLIENT: pa.repeat(True, len(records)),
            }
        )


def _logged(records: RawRecords) -> pa.Array:
    """When each line was written. `eventtime` is in seconds or nanoseconds, and old releases have only local time."""
    exact = records.time("eventtime", epoch=True)
    day, clock, zone = (records.identifier(name) for name in ("date", "time", "tz"))
    local = pc.binary_join_element_wise(day, " ", clock, zone.fill_null(""), "")
    local = pc.if_else(pc.and_(exact.is_null(), pa.array(~records.dropped)), local, None)
    if local.null_count == len(local):
        return exact
    return pc.coalesce(exact, records.time_parser.from_text(local, (), records.skips.note))
