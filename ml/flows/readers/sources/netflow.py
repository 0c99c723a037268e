"""The NF-* datasets, versions 1 to 3, as nProbe exported them. IN is from the client and OUT from the server."""

from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import define
from ml.flows.readers.contract import Columns, Reader
from ml.flows.readers.protocols import only_for
from ml.flows.readers.raw_records import RawRecords
from ml.flows.table import TCP

DIALECT = "netflow"

COLUMNS = define(
    DIALECT,
    [
        ("L4_DST_PORT", "", "Port of the server"),
        ("PROTOCOL", "", "IP protocol number"),
        ("L7_PROTO", "", "Application protocol, as nDPI numbers it"),
        ("IN_BYTES", "bytes", "Bytes from the client, with IP and transport headers"),
        ("IN_PKTS", "packets", "Packets from the client"),
        ("OUT_BYTES", "bytes", "Bytes from the server, with IP and transport headers"),
        ("OUT_PKTS", "packets", "Packets from the server"),
        ("TCP_FLAGS", "", "Every TCP flag seen, as the header's bits"),
        ("CLIENT_TCP_FLAGS", "", "Every TCP flag from the client"),
        ("SERVER_TCP_FLAGS", "", "Every TCP flag from the server"),
        ("FLOW_DURATION_MILLISECONDS", "ms", "Length of the flow; before version 3, often 4,294,967 minus the length"),
        ("DURATION_IN", "ms", "Time that the client was sending"),
        ("DURATION_OUT", "ms", "Time that the server was sending"),
        ("MIN_TTL", "", "Smallest time to live"),
        ("MAX_TTL", "", "Largest time to live"),
        ("LONGEST_FLOW_PKT", "bytes", "Largest packet"),
        ("SHORTEST_FLOW_PKT", "bytes", "Smallest packet"),
        ("MIN_IP_PKT_LEN", "bytes", "Smallest IP packet"),
        ("MAX_IP_PKT_LEN", "bytes", "Largest IP packet"),
        ("SRC_TO_DST_SECOND_BYTES", "bytes/s", "Bytes per second from the client"),
        ("DST_TO_SRC_SECOND_BYTES", "bytes/s", "Bytes per second from the server"),
        ("RETRANSMITTED_IN_BYTES", "bytes", "Bytes that the client sent again"),
        ("RETRANSMITTED_IN_PKTS", "packets", "Packets that the client sent again"),
        ("RETRANSMITTED_OUT_BYTES", "bytes", "Bytes that the server sent again"),
        ("RETRANSMITTED_OUT_PKTS", "packets", "Packets that the server sent again"),
        ("SRC_TO_DST_AVG_THROUGHPUT", "bits/s", "Mean throughput from the client"),
        ("DST_TO_SRC_AVG_THROUGHPUT", "bits/s", "Mean throughput from the server"),
        ("NUM_PKTS_UP_TO_128_BYTES", "packets", "Packets of up to 128 bytes"),
        ("NUM_PKTS_128_TO_256_BYTES", "packets", "Packets of 129 to 256 bytes"),
        ("NUM_PKTS_256_TO_512_BYTES", "packets", "Packets of 257 to 512 bytes"),
        ("NUM_PKTS_512_TO_1024_BYTES", "packets", "Packets of 513 to 1,024 bytes"),
        ("NUM_PKTS_1024_TO_1514_BYTES", "packets", "Packets of 1,025 to 1,514 bytes"),
        ("TCP_WIN_MAX_IN", "bytes", "Largest TCP window from the client"),
        ("TCP_WIN_MAX_OUT", "bytes", "Largest TCP window from the server"),
        ("ICMP_TYPE", "", "ICMP type times 256, plus the code"),
        ("ICMP_IPV4_TYPE", "", "ICMP type"),
        ("DNS_QUERY_TYPE", "", "Record type of the DNS query"),
        ("DNS_TTL_ANSWER", "s", "Time to live of the first DNS answer"),
        ("FTP_COMMAND_RET_CODE", "", "FTP reply code"),
        ("SRC_TO_DST_IAT_MIN", "ms", "Smallest gap between the client's packets"),
        ("SRC_TO_DST_IAT_MAX", "ms", "Largest gap between the client's packets"),
        ("SRC_TO_DST_IAT_AVG", "ms", "Mean gap between the client's packets"),
        ("SRC_TO_DST_IAT_STDDEV", "ms", "Standard deviation of the gap between the client's packets"),
        ("DST_TO_SRC_IAT_MIN", "ms", "Smallest gap between the server's packets"),
        ("DST_TO_SRC_IAT_MAX", "ms", "Largest gap between the server's packets"),
        ("DST_TO_SRC_IAT_AVG", "ms", "Mean gap between the server's packets"),
        ("DST_TO_SRC_IAT_STDDEV", "ms", "Standard deviation of the gap between the server's packets"),
    ],
)
# Before version 3, durations were subtracted the wrong way round in 32 bits of microseconds.
_WRAP_SECONDS = 4294.967
_LONGEST_SECONDS = 600.0


class NetFlow(Reader):
    format = "NetFlow dataset"
    dialect = DIALECT
    signature = ("IN_BYTES", "IN_PKTS", "OUT_BYTES", "OUT_PKTS", "FLOW_DURATION_MILLISECONDS")
    coverage = Coverage(sizes="estimated", time_resolution=1e-3)
    flag_names: ClassVar = {"0": "Benign", "1": "Attack"}

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        columns = self.native_columns(records) | self.labels(records)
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


def _unwrapped(seconds: pa.Array, records: RawRecords) -> pa.Array:
    true = pc.round(pc.subtract(_WRAP_SECONDS, seconds), 3)
    wrapped = pc.and_(pc.greater_equal(true, 0.0), pc.less(true, _LONGEST_SECONDS))
    if wrapped.true_count:
        records.skips.note("Durations just under 4,294,967 ms are an overflow in the exporter, and were repaired.")
    return pc.if_else(wrapped, true, seconds)
