"""The flow events in Suricata's EVE log. Whether a signature fired is a verdict, so it is not among the columns."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.dialects import CATEGORY, define
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.protocols import ETHERNET, only_for
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.skip_counter import printable
from ml.flows.table import TCP

DIALECT = "suricata"

COLUMNS = define(
    DIALECT,
    [
        ("dest_port", "", "Port of the server"),
        ("proto", CATEGORY, "Protocol"),
        ("app_proto", CATEGORY, "Application protocol that Suricata recognised"),
        ("flow.pkts_toserver", "packets", "Packets from the client"),
        ("flow.pkts_toclient", "packets", "Packets from the server"),
        ("flow.bytes_toserver", "bytes", "Bytes from the client, in whole frames"),
        ("flow.bytes_toclient", "bytes", "Bytes from the server, in whole frames"),
        ("flow.age", "s", "Length of the flow in whole seconds"),
        ("flow.state", CATEGORY, "State that the flow reached"),
        ("tcp.tcp_flags_ts", CATEGORY, "Every TCP flag from the client, in hexadecimal"),
        ("tcp.tcp_flags_tc", CATEGORY, "Every TCP flag from the server, in hexadecimal"),
        ("tcp.state", CATEGORY, "State that the TCP connection reached"),
    ],
)
# More than Suricata has. Each costs a pass over the batch.
_NAMED_EVENTS = 64


class Suricata(Reader):
    format = "Suricata EVE"
    dialect = DIALECT
    omits_unset = True

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return "eventtype" in keys and any(name in keys for name in ("flowid", "flowpktstoserver", "statsuptime"))

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        events = records.keyword("event_type").fill_null("unnamed")
        for event in pc.unique(events)[:_NAMED_EVENTS].to_pylist():
            if event != "flow":
                records.skip(pc.equal(events, event), f"{printable(event)} event")
        records.skip(pc.not_equal(events, "flow"), "other event")
        columns = self.native_columns(records) | self.labels(records)
        # The event's own timestamp is when the flow was logged, which may be long after it ended.
        columns |= take("time", records.time, "flow.start")
        if "time" in columns and records.may_have("flow.end"):
            micros = pc.subtract(records.time("flow.end"), columns["time"]).cast(pa.int64())
            columns["duration"] = pc.divide(pc.max_element_wise(micros, 0, skip_nulls=False), 1e6)
            self.spellings["duration"] = "flow.end"
        columns |= self.endpoints(records, ("src_ip", "src_port", "dest_ip", "dest_port"))
        columns |= take("protocol", records.protocol, "proto")
        if records.find("community_id"):
            columns |= take("community_id", records.identifier, "community_id")
        columns |= take("end_reason", records.keyword, "flow.reason")
        for side, way, short in (("src", "toserver", "ts"), ("dst", "toclient", "tc")):
            columns |= take(f"{side}_packets", records.count, f"flow.pkts_{way}")
            columns |= take(f"{side}_bytes", records.count, f"flow.bytes_{way}")
            if "protocol" in columns:
                flags = records.text(f"tcp.tcp_flags_{short}", _bits, pa.int32())
                columns[f"{side}_flags"] = only_for(columns["protocol"], [TCP], flags)
                # Suricata writes zeros for a connection whose start it missed, whatever was sent.
                unseen = pc.and_(pc.equal(flags, 0), pc.greater(records.count(f"flow.pkts_{way}"), 0))
                columns[f"{side}_flags"] = pc.if_else(unseen, None, columns[f"{side}_flags"])
            columns |= self.without_headers(columns, side, link=ETHERNET, exact_flags=True)
        return columns


def _bits(text: str) -> int | None:
    return int(text, 16) if re.fullmatch(r"[0-9a-fA-F]{1,2}", text) else None
