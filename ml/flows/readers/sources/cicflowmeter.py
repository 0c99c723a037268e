"""CICFlowMeter in all its versions. They share their column names, so the values decide which one wrote a file."""

from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.coverage import Coverage
from ml.flows.dialects import cicids2017
from ml.flows.dialects.cicflowmeter import CORRECTED, IDS2018, JAVA, PYTHON, PYTHON_MICROSECONDS
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import ETHERNET, only_for
from ml.flows.readers.raw_records import RawRecords, key
from ml.flows.readers.timestamps import DatasetPeriod
from ml.flows.table import ACK, FIN, PSH, RST, SYN, TCP, native

_FORMATS = {
    cicids2017.DIALECT: "CICIDS2017",
    IDS2018: "CSE-CIC-IDS2018",
    CORRECTED: "CICFlowMeter, corrected",
    JAVA: "CICFlowMeter 4",
    PYTHON: "Python cicflowmeter",
    PYTHON_MICROSECONDS: "Python cicflowmeter",
}
_RECORDINGS = {
    cicids2017.DIALECT: [DatasetPeriod("CICIDS2017", date(2017, 7, 3), date(2017, 7, 7), "America/Moncton")],
    IDS2018: [DatasetPeriod("CSE-CIC-IDS2018", date(2018, 2, 14), date(2018, 3, 2))],
}
_ABBREVIATIONS = {
    "Total": "Tot", "Packet": "Pkt", "Length": "Len", "Bytes": "Byts", "Count": "Cnt", "Variance": "Var",
    "Backward": "Bwd",
}  # fmt: skip
# Later names that are more than abbreviations: 2018's first, then 2020's, then those of cleaned copies.
_RENAMED = {
    "Destination Port": ["Dst Port"],
    "Total Fwd Packets": ["Total Fwd Packet"],
    "Total Backward Packets": ["Total Bwd packets"],
    "Min Packet Length": ["Pkt Len Min", "Packet Length Min"],
    "Max Packet Length": ["Pkt Len Max", "Packet Length Max"],
    "CWE Flag Count": ["CWR Flag Count"],
    "Average Packet Size": ["Pkt Size Avg", "Avg Packet Size"],
    "Init_Win_bytes_forward": ["Init Fwd Win Byts", "FWD Init Win Bytes", "Init Fwd Win Bytes"],
    "Init_Win_bytes_backward": ["Init Bwd Win Byts", "Bwd Init Win Bytes", "Init Bwd Win Bytes"],
    "act_data_pkt_fwd": ["Fwd Act Data Pkts", "Fwd Act Data Packets"],
    "min_seg_size_forward": ["Fwd Seg Size Min"],
    "Total TCP Flow Time": ["Total Connection Flow Time"],
} | {
    name.format(side): [later.format(side) for later in names]
    for side in ("Fwd", "Bwd")
    for name, *names in (
        ("Total Length of {} Packets", "TotLen {} Pkts", "Total Length of {} Packet", "{} Packets Length Total"),
        ("Avg {} Segment Size", "{} Seg Size Avg", "{} Segment Size Avg"),
        ("{} Avg Bytes/Bulk", "{} Byts/b Avg", "{} Bytes/Bulk Avg"),
        ("{} Avg Packets/Bulk", "{} Pkts/b Avg", "{} Packet/Bulk Avg"),
        ("{} Avg Bulk Rate", "{} Blk Rate Avg", "{} Bulk Rate Avg"),
    )
}


def _abbreviated(name: str) -> str:
    for word, short in _ABBREVIATIONS.items():
        name = name.replace(word, short)
    return name


_ALIASES: dict[str, list[str]] = _RENAMED | {
    name: [_abbreviated(name), *_RENAMED.get(name, ())] for name, _, _ in cicids2017.ROWS
}
_KEYS = {key(spelling) for name, others in _ALIASES.items() for spelling in (name, *others)}
_NAMES_OF_2020 = ("Total Fwd Packet", "Total Length of Fwd Packet", "FWD Init Win Bytes", "Fwd Segment Size Avg")
_SHORT_NAMES = (
    "Tot Fwd Pkts",
    "TotLen Fwd Pkts",
    "Flow Byts/s",
    "Pkt Len Mean",
    "Fwd Pkt Len Max",
    "Init Fwd Win Byts",
)
# Enough to tell this tool's columns from a coincidence, and few enough for a copy cut down to selected features.
_ENOUGH_NAMES = 8


class CicFlowMeter(Reader):
    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.dialect = options.dialect or _version(sample)
        self.format = "CICDDoS2019" if sample.find("Inbound", "SimillarHTTP") else _FORMATS[self.dialect]
        if self.dialect in (PYTHON, PYTHON_MICROSECONDS):
            self.coverage = Coverage(sizes="estimated")
        if sample.find("Timestamp"):
            own_spelling = r"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d [AP]M$"
            stamps = sample.cells("Timestamp").cast(pa.string())
            if (
                self.dialect in (JAVA, CORRECTED, IDS2018)
                and pc.all(pc.match_substring_regex(stamps, own_spelling)).as_py()
            ):
                sample.time_parser.day_first_by_convention = True

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        # Tools that imitate this one borrow some of its names, but not their units.
        return len(_KEYS.intersection(keys)) >= max(_ENOUGH_NAMES, len(keys) / 2)

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        columns = self.native_columns(records, _ALIASES) | self.labels(records)
        columns |= take("time", partial(records.time, recordings=_RECORDINGS.get(self.dialect, ())), "Timestamp")
        columns |= self.endpoints(
            records, ("Source IP|Src IP", "Source Port|Src Port", "Destination IP|Dst IP", "Destination Port|Dst Port")
        )
        columns |= take("protocol", records.protocol, "Protocol")
        columns |= take(
            "duration", partial(records.amount, per_unit=1 if self.dialect == PYTHON else 1e6), "Flow Duration"
        )
        for side, packets, length in (
            ("src", "Total Fwd Packets", "Total Length of Fwd Packets"),
            ("dst", "Total Backward Packets", "Total Length of Bwd Packets"),
        ):
            columns |= take(f"{side}_packets", records.count, packets, *_ALIASES[packets])
            columns |= take(f"{side}_bytes", records.count, length, *_ALIASES[length])
            if self.dialect in (PYTHON, PYTHON_MICROSECONDS):
                columns |= self.without_headers(columns, side, link=ETHERNET)
        if self.dialect == CORRECTED:
            columns |= _flags(columns)
        if "label" in columns and records.find("Attempted Category"):
            columns["label"] = _marking_attempts(columns["label"], records.number("Attempted Category"))
        return columns


def _version(sample: RawRecords) -> str:
    def values(name: str) -> np.ndarray:
        found = sample.find(name, *_ALIASES[name])
        return sample.number(found).to_numpy(zero_copy_only=False) if found else np.full(len(sample), np.nan)

    # Packets per second times the duration gives the packets, times the duration's units per second.
    packets = values("Total Fwd Packets") + values("Total Backward Packets")
    timed = (values("Flow Duration") > 0) & (values("Flow Packets/s") > 0) & (packets > 0)
    per_second = (
        np.median((values("Flow Packets/s") * values("Flow Duration"))[timed] / packets[timed]) if timed.any() else 1e6
    )
    # The Java tool counts the first packet twice in the mean but not in the average. Its successors do not.
    sized = (values("Packet Length Mean") > 0) & (values("Average Packet Size") > 0) & (packets < 100)
    counted_once = (
        sized.any()
        and np.isclose(values("Packet Length Mean"), values("Average Packet Size"), 1e-4)[sized].mean() > 0.9
    )
    flags_counted = any((values(f"{flag} Flag Count") > 1).any() for flag in ("ACK", "SYN", "PSH"))
    short = sample.find(*_SHORT_NAMES)
    if short and not sized.any() and timed.any():
        # Without those two columns, whole frames still show: no packet is smaller than its headers.
        counted_once = (values("Total Length of Fwd Packets") >= 42 * values("Total Fwd Packets")).all()
    if short and counted_once and 0.3 < per_second < 3:
        return PYTHON
    if not 3e5 < per_second < 3e6:
        raise InputError(
            f"{sample.skips.name} has CICFlowMeter's columns, but its durations and packet rates do not agree in "
            "microseconds, so its values were rescaled: use the original file, read it with a column mapping "
            "(--mapping), or state the CICFlowMeter version (--dialect)."
        )
    if short:
        # Until mid-2018 the SYN column held the first packet's PSH, as Fwd PSH Flags does.
        reordered = (np.abs(values("SYN Flag Count") - values("Fwd PSH Flags")) > 0).sum() > len(sample) / 5
        return PYTHON_MICROSECONDS if counted_once else JAVA if flags_counted or reordered else IDS2018
    if sample.find("Fwd RST Flags", "Total TCP Flow Time", "ICMP Type"):
        return CORRECTED
    if sample.find(*_NAMES_OF_2020) or flags_counted:
        return CORRECTED if counted_once else JAVA
    return cicids2017.DIALECT


def _flags(columns: Columns) -> Columns:
    """Each side's flags, as far as the corrected release's counts show who sent them."""
    totals = ["SYN Flag Count", "ACK Flag Count", "FIN Flag Count", "Total Backward Packets"]
    each_way = [f"{side} {flag} Flags" for side in ("Fwd", "Bwd") for flag in ("PSH", "RST")]
    names = [native(CORRECTED, name) for name in totals + each_way]
    if not {*names, "protocol"} <= set(columns):
        return {}
    syn, ack, fin, replies, src_psh, src_rst, dst_psh, dst_rst = (
        columns[n].to_numpy(zero_copy_only=False) for n in names
    )
    answered = replies > 0
    client = (
        SYN * (syn > 0) | ACK * (ack > replies) | FIN * (fin > answered) | PSH * (src_psh > 0) | RST * (src_rst > 0)
    )
    server = SYN * ((syn > 1) & (replies > dst_rst)) | ACK * (ack > 0) | FIN * (fin > 1) | PSH * (dst_psh > 0)
    server = (server | RST * (dst_rst > 0)) * answered
    return {
        name: only_for(columns["protocol"], [TCP], pa.array(bits, pa.int32()))
        for name, bits in (("src_flags", client), ("dst_flags", server))
    }


def _marking_attempts(labels: pa.Array, categories: pa.Array) -> pa.Array:
    unmarked = pc.and_(
        pc.greater_equal(categories, 0.0), pc.invert(pc.match_substring_regex(labels, "(?i)attempted|benign"))
    )
    return pc.if_else(unmarked.fill_null(False), pc.binary_join_element_wise(labels, "Attempted", " - "), labels)
