"""CICIoT2023, in its first release and the later one with fewer columns.

A row sums up a window of 10 or 100 packets, not one flow, so it has no core columns.
"""

from ml.flows.dialects import define
from ml.flows.readers.contract import Columns, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import RawRecords

DIALECT = "ciciot2023"
FIRST_RELEASE = "ciciot2023-first"
"""The release with 46 features. The later one was extracted afresh, so the two are not mixed."""

_FLAGS = ("fin", "syn", "rst", "psh", "ack", "ece", "cwr")
_PROTOCOLS = "HTTP HTTPS DNS Telnet SMTP SSH IRC TCP UDP DHCP ARP ICMP IGMP IPv LLC"
_ROWS = [
    ("flow_duration", "s", "Length of the packets' flows"),
    ("Header_Length", "bytes", "Header length"),
    ("Protocol Type", "", "IP protocol number"),
    ("Time_To_Live", "", "Mean time to live; the first release calls it Duration"),
    ("Rate", "packets/s", "Packets per second"),
    ("Srate", "packets/s", "Outbound packets per second"),
    ("Drate", "packets/s", "Inbound packets per second"),
    *((f"{flag}_flag_number", "", f"Share of packets with {flag.upper()}") for flag in _FLAGS),
    *((f"{flag}_count", "packets", f"Packets with {flag.upper()}") for flag in ("ack", "syn", "fin", "urg", "rst")),
    *((name, "", f"Share of packets that are {name.removesuffix('v')}") for name in _PROTOCOLS.split()),
    ("Tot sum", "bytes", "Sum of the packet lengths"),
    ("Min", "bytes", "Smallest packet"),
    ("Max", "bytes", "Largest packet"),
    ("AVG", "bytes", "Mean packet length"),
    ("Std", "bytes", "Standard deviation of the packet length"),
    ("Tot size", "bytes", "Packet length, averaged over the window"),
    ("IAT", "s", "Gap between packets"),
    ("Number", "packets", "Packets in the window"),
    ("Magnitue", "", "Root of the sum of the mean packet lengths each way"),
    ("Radius", "", "Root of the sum of the variances of packet length each way"),
    ("Covariance", "", "Covariance of the packet lengths each way"),
    ("Variance", "", "Variance of the packet length"),
    ("Weight", "", "Inbound packets times outbound packets"),
]

COLUMNS = define(DIALECT, _ROWS) | define(FIRST_RELEASE, _ROWS)


class CicIot2023(Reader):
    format = "CICIoT2023"
    signature = ("Header_Length", "Protocol Type", "syn_flag_number", "Tot sum")

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.dialect = FIRST_RELEASE if sample.find("Srate", "Drate", "Covariance", "Weight") else DIALECT

    def convert(self, records: RawRecords) -> Columns:
        aliases = {"Time_To_Live": ["Duration"], "Magnitue": ["Magnitude"]}
        return self.native_columns(records, aliases) | self.labels(records)
