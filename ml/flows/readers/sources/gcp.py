"""Google Cloud's VPC flow logs. A record is one direction of a conversation during one interval, as one end saw it."""

from dataclasses import replace
from functools import partial

import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import define
from ml.flows.joining.partial_records import REPORTER, RecordSplitting
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.sources.traffic_log import one_way, seconds_between
from ml.flows.table import TCP, native

DIALECT = "gcp-vpc"

COLUMNS = define(
    DIALECT,
    [
        ("packets_sent", "packets", "Packets in both directions, as estimated from a sample"),
        ("bytes_sent", "bytes", "Payload in both directions, as estimated from a sample"),
        ("rtt_msec", "ms", "Round-trip time of TCP"),
    ],
)
_ENDPOINTS = ("src_ip", "src_port", "dest_ip", "dest_port")
# The log does not state its rate. By default, Google keeps half of the records that are left after sampling packets.
_ASSUMED_SAMPLING = 2
_PAIRED_SHARE = 0.95


class GcpVpc(Reader):
    format = "Google Cloud VPC flow log"
    dialect = DIALECT
    omits_unset = True
    partial = RecordSplitting(one_way=True, sums=(native(DIALECT, "packets_sent"), native(DIALECT, "bytes_sent")))

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self._prefix = "jsonPayload." if sample.find("jsonPayload.connection.src_ip") else ""
        self.coverage = Coverage(sizes="estimated", time_resolution=1e-3)
        if not self._is_complete(sample):
            self.coverage = replace(self.coverage, sampling=_ASSUMED_SAMPLING)

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return any({f"{at}connectionsrcip", f"{at}starttime"} <= set(keys) for at in ("jsonpayload", ""))

    def convert(self, records: RawRecords) -> Columns:
        take, at = partial(self.take, records), self._prefix
        columns = self.endpoints(records, (f"{at}connection.{name}" for name in _ENDPOINTS))
        records.skip(columns["src_ip"].is_null(), "other log entry")
        for name in ("packets_sent", "bytes_sent", "rtt_msec"):
            columns |= take(native(DIALECT, name), records.number, at + name)
        columns |= take("time", records.time, f"{at}start_time")
        columns["duration"] = seconds_between(columns["time"], records.time(f"{at}end_time"))
        columns |= take("protocol", records.protocol, f"{at}connection.protocol")
        # Unlike other logs, this one counts no headers.
        columns |= take("src_bytes", records.count, f"{at}bytes_sent")
        columns |= take("src_packets", records.count, f"{at}packets_sent")
        if self.coverage.sampling > 1:
            records.skips.note(
                f"Google samples these logs at a rate that it does not state; 1 in {_ASSUMED_SAMPLING} is assumed."
            )
        return columns | one_way(columns) | {REPORTER: records.keyword(f"{at}reporter")}

    def _is_complete(self, sample: RawRecords) -> bool:
        """TCP data and a server's reply imply a record in the other direction. Sampling leaves many of those out."""
        ends = [sample.identifier(f"{self._prefix}connection.{name}") for name in _ENDPOINTS]
        forward = pc.binary_join_element_wise(*ends, " ")
        backward = pc.binary_join_element_wise(*ends[2:], *ends[:2], " ")
        is_tcp = pc.equal(sample.protocol(f"{self._prefix}connection.protocol"), TCP)
        ports = (sample.number(f"{self._prefix}connection.{side}_port") for side in ("src", "dest"))
        shows = pc.or_(pc.greater(sample.number(f"{self._prefix}bytes_sent"), 0), pc.less(*ports))
        expected = backward.filter(pc.and_(is_tcp, shows))
        return bool(pc.is_in(expected, forward).true_count > _PAIRED_SHARE * len(expected))
