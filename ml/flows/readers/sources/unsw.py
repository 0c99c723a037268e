"""UNSW-NB15: the official training and test parts, and the raw files that they were drawn from."""

import re
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.dialects.unsw import COLUMNS, DIALECT
from ml.flows.readers.protocols import only_for, state_flags
from ml.flows.readers.reader import Columns, Keys, Reader
from ml.flows.readers.records import Records, key
from ml.flows.table import SYN, TCP, native, plain_name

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
# The later raw files leave these empty where the earlier ones and the official parts write 0.
_EMPTY_FOR_ZERO = ("ct_flw_http_mthd", "is_ftp_login", "ct_ftp_cmd")


class Unsw(Reader):
    format = "UNSW-NB15"
    dialect = DIALECT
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

    def convert(self, records: Records) -> Columns:
        take = partial(self.take, records)
        readers = {name: lambda found: records.number(found).fill_null(0.0) for name in _EMPTY_FOR_ZERO}
        columns = self.natives(records, _RAW_NAMES, {**readers, "state": records.capitals})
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
        return columns
