"""The flow or netflow events in Suricata's EVE log.

Whether a signature fired is a verdict, so it is not among the columns.
"""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import RecordSplitting
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import ETHERNET, only_for
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.skip_counter import printable
from ml.flows.readers.sources.traffic_log import one_way, seconds_between
from ml.flows.table import TCP, native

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
_SIDES = tuple(
    (native(DIALECT, f"{name}{client}"), native(DIALECT, f"{name}{server}"))
    for name, client, server in (
        ("flow.pkts_to", "server", "client"),
        ("flow.bytes_to", "server", "client"),
        ("tcp.tcp_flags_t", "s", "c"),
    )
)
# More than Suricata has. Each costs a pass over the batch.
_NAMED_EVENTS = 64


class Suricata(Reader):
    format = "Suricata EVE"
    dialect = DIALECT
    omits_unset = True
    coverage = Coverage(sizes="estimated")

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        # A log that has both kinds of event describes each flow twice, and the flow events say more.
        has_flows = sample.find("flow.reason", "flow.end")
        self._event = "netflow" if sample.find("netflow.pkts") and not has_flows else "flow"
        if self._event == "netflow":
            counts = tuple(name for pair in _SIDES[:2] for name in pair)
            self.partial = RecordSplitting(one_way=True, idle=1.0, sums=counts, sides=_SIDES)

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return "eventtype" in keys and not {"flowid", "flowpktstoserver", "netflowpkts", "statsuptime"}.isdisjoint(keys)

    def convert(self, records: RawRecords) -> Columns:
        take, own = partial(self.take, records), self._event
        events = records.keyword("event_type").fill_null("unnamed")
        for event in pc.unique(events)[:_NAMED_EVENTS].to_pylist():
            if event != own:
                records.skip(pc.equal(events, event), f"{printable(event)} event")
        records.skip(pc.not_equal(events, own), "other event")
        columns = self.native_columns(records) | self.labels(records)
        # The event's own timestamp is when the flow was logged, which may be long after it ended.
        columns |= take("time", records.time, f"{own}.start")
        if "time" in columns and records.may_have(f"{own}.end"):
            columns["duration"] = seconds_between(columns["time"], records.time(f"{own}.end"))
            self.spellings["duration"] = f"{own}.end"
        columns |= self.endpoints(records, ("src_ip", "src_port", "dest_ip", "dest_port"))
        columns |= take("protocol", records.protocol, "proto")
        if records.find("community_id"):
            columns |= take("community_id", records.identifier, "community_id")
        if own == "netflow":
            return self._one_direction(records, columns)
        columns |= take("end_reason", records.keyword, "flow.reason")
        for side, way, short in (("src", "toserver", "ts"), ("dst", "toclient", "tc")):
            self._add_side(records, columns, side, f"flow.pkts_{way}", f"flow.bytes_{way}", f"tcp.tcp_flags_{short}")
        return columns

    def _one_direction(self, records: RawRecords, columns: Columns) -> Columns:
        self._add_side(records, columns, "src", "netflow.pkts", "netflow.bytes", "tcp.tcp_flags")
        # Some releases write an event for a direction in which nothing was sent.
        records.skip(pc.equal(records.count("netflow.pkts"), 0), "direction without packets")
        for (sent, received), name in zip(_SIDES, ("netflow.pkts", "netflow.bytes"), strict=False):
            columns |= {sent: records.number(name), received: pa.repeat(0.0, len(records))}
        columns[_SIDES[2][0]] = records.keyword("tcp.tcp_flags")
        columns[native(DIALECT, "flow.age")] = records.number("netflow.age")
        return columns | one_way(columns)

    def _add_side(self, records: RawRecords, columns: Columns, side: str, packets: str, size: str, flags: str) -> None:
        columns |= self.take(records, f"{side}_packets", records.count, packets)
        columns |= self.take(records, f"{side}_bytes", records.count, size)
        if "protocol" in columns:
            bits = records.text(flags, _bits, pa.int32())
            # Suricata writes zeros for a connection whose start it missed, whatever was sent.
            unseen = pc.and_(pc.equal(bits, 0), pc.greater(records.count(packets), 0))
            columns[f"{side}_flags"] = pc.if_else(unseen, None, only_for(columns["protocol"], [TCP], bits))
        columns |= self.without_headers(columns, side, link=ETHERNET, exact_flags=True)


def _bits(text: str) -> int | None:
    return int(text, 16) if re.fullmatch(r"[0-9a-fA-F]{1,2}", text) else None
