"""AWS VPC flow logs. A record is one direction of a conversation during one interval, at one network interface."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import REPORTER, RecordSplitting
from ml.flows.readers.contract import Columns, Keys
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import only_for
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.sources.traffic_log import TrafficLog, one_way, seconds_between
from ml.flows.table import ACK, FIN, RST, SYN, TCP, native

DIALECT = "aws-vpc"

COLUMNS = define(
    DIALECT,
    [
        ("packets", "packets", "Packets in both directions"),
        ("bytes", "bytes", "Bytes in both directions, with IP and transport headers"),
        ("action", CATEGORY, "Whether the security groups and network ACLs let the client through"),
    ],
)
_DEFAULT_FIELDS = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
)
_DEFAULT_ROW = re.compile(r"\d\d? \w+ eni-\w+ (?:(?:[\da-f]*[.:][\da-f.:]+|-) ){2}(?:[\d-]+ ){7}[A-Z-]+ [A-Z]+\b")
_SYN_SIZES = (40, 44, 48, 52, 60, 64, 72, 80, 84)
"""The usual sizes of an IP packet that holds a SYN with its options."""


class AwsVpc(TrafficLog):
    format = "AWS VPC flow log"
    dialect = DIALECT
    # A record's times may each be a minute late, which widens the pause between two records.
    partial = RecordSplitting(one_way=True, idle=180.0, sums=(native(DIALECT, "packets"), native(DIALECT, "bytes")))

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.coverage = Coverage(sizes="estimated", time_resolution=1.0)

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        addresses = {"srcaddr", "dstaddr"} <= set(keys) or {"pktsrcaddr", "pktdstaddr"} <= set(keys)
        return addresses and "start" in keys and not {"end", "logstatus", "interfaceid", "action"}.isdisjoint(keys)

    @classmethod
    def header_for(cls, row: Sequence[str]) -> list[str] | None:
        names = _DEFAULT_FIELDS.split()
        if not _DEFAULT_ROW.match(" ".join(row[: len(names)])):
            return None
        return names + [f"column {place + 1}" for place in range(len(names), len(row))]

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        status = records.keyword("log-status")
        records.skip(pc.equal(status, "nodata"), "interval without traffic (NODATA)")
        records.skip(lost := pc.equal(status, "skipdata"), "interval that AWS did not log (SKIPDATA)")
        if lost.true_count:
            records.skips.note("AWS left out some records (SKIPDATA), so flows are missing from this log.")
        columns = self.native_columns(records) | take("time", partial(records.time, epoch=True), "start")
        if records.find("end"):
            columns["duration"] = seconds_between(columns["time"], records.time("end", epoch=True))
        columns |= self.endpoints(records, ("srcaddr|pkt-srcaddr", "srcport", "dstaddr|pkt-dstaddr", "dstport"))
        columns |= take("protocol", records.protocol, "protocol")
        columns |= take("src_packets", records.count, "packets") | take("src_bytes", records.count, "bytes")
        for side in ("src", "dst"):
            # The plain fields name the interface, which may be that of a NAT gateway or of a pod's node.
            if records.find(f"pkt-{side}addr"):
                columns[f"{side}_ip"] = pc.coalesce(records.address(f"pkt-{side}addr"), columns[f"{side}_ip"])
        records.skip(columns["src_ip"].is_null(), "record without addresses")
        if records.find("tcp-flags") and "protocol" in columns:
            flags = _with_acks(records.count("tcp-flags", 255), records.count("packets"), records.count("bytes"))
            columns["src_flags"] = only_for(columns["protocol"], [TCP], flags)
        if reporter := records.find("interface-id", "flow-direction"):
            columns[REPORTER] = records.identifier(reporter)
        columns |= self.as_payload(columns) | self.labels(records)
        return columns | one_way(columns)


def _with_acks(flags: pa.Array, packets: pa.Array, size: pa.Array) -> pa.Array:
    """AWS logs ACK only in a SYN-ACK. Any packet but a SYN or a reset has it, so it is set where one was sent."""
    bits = flags.fill_null(0).to_numpy()
    sent, size = (values.fill_null(0).to_numpy() for values in (packets, size))
    only_syns = np.isin(size / np.maximum(sent, 1), _SYN_SIZES)
    # A half-open scan sends a SYN and then a reset.
    others = np.where(bits & RST, sent > 1 + (bits & SYN > 0), (bits & SYN == 0) | (sent > 1) & ~only_syns)
    acked = (bits & FIN > 0) | others
    return pa.array(bits | ACK * acked, pa.int32(), mask=flags.is_null().to_numpy(zero_copy_only=False))
