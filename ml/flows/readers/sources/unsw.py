"""UNSW-NB15: the official training and test parts, and the raw files that they were drawn from.

Columns have the names that the official parts give them.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.protocols import only_for, state_flags
from ml.flows.readers.raw_records import RawRecords, key
from ml.flows.table import SYN, TCP, native, plain_name

DIALECT = "unsw-nb15"

COLUMNS = define(
    DIALECT,
    [
        ("dur", "s", "Length of the flow"),
        ("proto", CATEGORY, "Protocol"),
        ("service", CATEGORY, "Application protocol"),
        ("state", CATEGORY, "State that the flow reached"),
        ("spkts", "packets", "Packets from the source"),
        ("dpkts", "packets", "Packets from the destination"),
        ("sbytes", "bytes", "Bytes from the source, with IP and transport headers"),
        ("dbytes", "bytes", "Bytes from the destination, with IP and transport headers"),
        ("rate", "packets/s", "Packets per second, after the first"),
        ("sttl", "", "Time to live of the source's packets"),
        ("dttl", "", "Time to live of the destination's packets"),
        ("sload", "bits/s", "Bits per second from the source"),
        ("dload", "bits/s", "Bits per second from the destination"),
        ("sloss", "packets", "Source packets sent again or dropped"),
        ("dloss", "packets", "Destination packets sent again or dropped"),
        ("sinpkt", "ms", "Mean gap between the source's packets"),
        ("dinpkt", "ms", "Mean gap between the destination's packets"),
        ("sjit", "ms", "Jitter of the source's packets"),
        ("djit", "ms", "Jitter of the destination's packets"),
        ("swin", "", "TCP window that the source advertised"),
        ("stcpb", "", "The source's first TCP sequence number"),
        ("dtcpb", "", "The destination's first TCP sequence number"),
        ("dwin", "", "TCP window that the destination advertised"),
        ("tcprtt", "s", "Length of the TCP handshake"),
        ("synack", "s", "Time from SYN to SYN-ACK"),
        ("ackdat", "s", "Time from SYN-ACK to ACK"),
        ("smean", "bytes", "Mean size of the source's packets"),
        ("dmean", "bytes", "Mean size of the destination's packets"),
        ("trans_depth", "", "Depth of the HTTP request in its connection"),
        ("response_body_len", "bytes", "Size of the HTTP response body"),
        ("ct_srv_src", "flows", "Of the last 100 flows, those with this service and source"),
        ("ct_state_ttl", "", "Code for the state and the two times to live"),
        ("ct_dst_ltm", "flows", "Of the last 100 flows, those to this destination"),
        ("ct_src_dport_ltm", "flows", "Of the last 100 flows, those with this source and destination port"),
        ("ct_dst_sport_ltm", "flows", "Of the last 100 flows, those with this destination and source port"),
        ("ct_dst_src_ltm", "flows", "Of the last 100 flows, those between these two hosts"),
        ("is_ftp_login", "", "Whether an FTP user logged in"),
        ("ct_ftp_cmd", "flows", "Flows with a command in the FTP session"),
        ("ct_flw_http_mthd", "flows", "Flows with an HTTP method such as GET or POST"),
        ("ct_src_ltm", "flows", "Of the last 100 flows, those from this source"),
        ("ct_srv_dst", "flows", "Of the last 100 flows, those with this service and destination"),
        ("is_sm_ips_ports", "", "Whether both ends have the same address and port"),
    ],
)
RAW_HEADER = """
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service Sload Dload Spkts Dpkts swin
    dwin stcpb dtcpb smeansz dmeansz trans_depth res_bdy_len Sjit Djit Stime Ltime Sintpkt Dintpkt tcprtt synack ackdat
    is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm
    ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm attack_cat Label
"""
_RAW_NAMES = {
    "sinpkt": ["Sintpkt"],
    "dinpkt": ["Dintpkt"],
    "smean": ["smeansz"],
    "dmean": ["dmeansz"],
    "response_body_len": ["res_bdy_len"],
}
_KEYS = {key(plain_name(name)) for name in COLUMNS}
_PARTS = {"training": 175_341, "test": 82_332}
# The later raw files leave these empty where the earlier ones and the official parts write 0.
_EMPTY_FOR_ZERO = ("ct_flw_http_mthd", "is_ftp_login", "ct_ftp_cmd")


class Unsw(Reader):
    format = "UNSW-NB15"
    dialect = DIALECT
    coverage = Coverage(sizes="estimated", time_resolution=1.0)
    flag_names: ClassVar = {"0": "Normal", "1": "Attack", "Backdoors": "Backdoor"}

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        # Other tables made with Argus share the plain names, but not these.
        own = {"ctstatettl", "ctsrvsrc", "ctsrvdst", "ctdstltm", "smean", "smeansz", "transdepth"}
        return len(_KEYS.intersection(keys)) >= 8 and not own.isdisjoint(keys)

    @classmethod
    def header_for(cls, row: Sequence[str]) -> list[str] | None:
        names = RAW_HEADER.split()
        if len(row) < len(names) - 2:
            return None
        for index in (0, 1):
            cells = row[index:]
            addresses = all(re.fullmatch(r"(\d{1,3}\.){3}\d{1,3}", cells[place]) for place in (0, 2))
            if addresses and cells[5].isalpha() and not any(cells[len(names) :]):
                return [""] * index + names[: len(cells)]
        return None

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        readers = {name: lambda found: records.number(found).fill_null(0.0) for name in _EMPTY_FOR_ZERO}
        columns = self.native_columns(records, _RAW_NAMES, {**readers, "state": records.capitals})
        columns |= self.labels(records)
        columns |= take("time", partial(records.time, epoch=True), "Stime")
        columns |= self.endpoints(records, ("srcip", "sport", "dstip", "dsport"))
        columns |= take("protocol", records.protocol, "proto") | take("duration", records.amount, "dur")
        for place, side in enumerate(("src", "dst")):
            columns |= take(f"{side}_packets", records.count, f"{side[0]}pkts")
            columns |= take(f"{side}_bytes", records.count, f"{side[0]}bytes")
            columns |= self.without_headers(columns, side)
            if "protocol" in columns and records.find("state") and records.find("synack"):
                flags = records.text("state", partial(state_flags, place), pa.int32())
                opened = pc.greater(records.number("synack"), 0.0)
                flags = pc.if_else(opened, pc.bit_wise_or(flags, pa.scalar(SYN, pa.int32())), flags)
                columns[f"{side}_flags"] = only_for(columns["protocol"], [TCP], flags)
        if records.find("Stime") and {"duration", "src_packets", "dst_packets"} <= set(columns):
            # The official parts add this one column, so a model of either form can score the other.
            later = pc.subtract(pc.add(records.number("spkts"), records.number("dpkts")), 1.0)
            seconds = columns["duration"]
            rate = pc.if_else(pc.greater(seconds, 0.0), pc.divide(later, pc.max_element_wise(seconds, 1e-9)), 0.0)
            columns.setdefault(native(DIALECT, "rate"), rate)
        _note_swapped_part(records)
        return columns


def _note_swapped_part(records: RawRecords) -> None:
    """Most mirrors have the names of the two official parts the wrong way round."""
    rows, name = records.skips.flows + len(records), records.skips.name
    for part, size in _PARTS.items():
        (other,) = set(_PARTS) - {part}
        # The archive's name, which comes after the file's, may hold either word.
        if rows == size and re.findall("train|test", name.lower())[:1] == [other.removesuffix("ing")]:
            records.skips.note(
                f"{name} is named as UNSW-NB15's {other} part, but its {size:,} rows are those of the {part} part. "
                "Many copies swap the two names, and results on swapped parts cannot be compared with published ones."
            )
