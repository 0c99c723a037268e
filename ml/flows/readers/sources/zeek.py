"""Zeek's conn log, as text or JSON, with or without labels."""

import re
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import CONNECTION_ID, ENDS, RecordSplitting
from ml.flows.readers.contract import COARSE_LABEL, Columns, Keys, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import only_for, payload
from ml.flows.readers.raw_records import RawRecords
from ml.flows.table import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP

DIALECT = "zeek"

COLUMNS = define(
    DIALECT,
    [
        ("id.resp_p", "", "Port of the responder; the code, for ICMP"),
        ("proto", CATEGORY, "Transport protocol"),
        ("service", CATEGORY, "Application protocol that Zeek recognised"),
        ("duration", "s", "Length of the connection, without its last acknowledgement"),
        ("orig_bytes", "bytes", "Payload from the originator, by sequence numbers for TCP"),
        ("resp_bytes", "bytes", "Payload from the responder, by sequence numbers for TCP"),
        ("conn_state", CATEGORY, "How the connection began and ended"),
        ("missed_bytes", "bytes", "Payload that the sensor did not see"),
        ("history", CATEGORY, "Kinds of packet in the order seen; capitals are the originator's"),
        ("orig_pkts", "packets", "Packets from the originator"),
        ("orig_ip_bytes", "bytes", "Bytes from the originator, with IP and transport headers"),
        ("resp_pkts", "packets", "Packets from the responder"),
        ("resp_ip_bytes", "bytes", "Bytes from the responder, with IP and transport headers"),
    ],
)
# Zeek does not record PSH itself; data stands in for it.
_HISTORY = {"S": SYN, "H": SYN | ACK, "A": ACK, "D": ACK | PSH, "F": ACK | FIN, "R": RST}
_OPENED = "ShA"
_STATES = {
    "S0": "S", "REJ": "Sr", "RSTOS0": "SR", "SH": "SF", "RSTRH": "hr", "SHR": "hf", "S1": _OPENED, "SF": _OPENED + "Ff",
    "S2": _OPENED + "F", "S3": _OPENED + "f", "RSTO": _OPENED + "R", "RSTR": _OPENED + "r",
}  # fmt: skip
_DEFAULT_FIELDS = """
    ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state local_orig
    local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents ip_proto
"""
# The logs in which Zeek's packages and Corelight write snapshots of connections that are still open.
_SNAPSHOT_LOG = re.compile(r"open[_-]conn|conn[_-]long|long[_-]conn")


class Zeek(Reader):
    format = "Zeek conn log"
    dialect = DIALECT
    omits_unset = completes = True

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        log = (sample.schema.metadata or {}).get(b"path", b"").decode(errors="replace")
        self._snapshots = bool(_SNAPSHOT_LOG.match(log or sample.skips.name.rpartition("/")[2]))
        paths = (str(path) for column in sample.peek("_path").columns for path in column.unique())
        if self._snapshots or any(map(_SNAPSHOT_LOG.match, paths)) or _grow(sample.peek("uid", "ts", "duration")):
            self.partial = RecordSplitting(totals=True)

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return "connstate" in keys and len({"idorigh", "idrespp", "origpkts", "origbytes", "history"} & set(keys)) >= 2

    @classmethod
    def header_for(cls, row: Sequence[str]) -> list[str] | None:
        """Syslog carries the log's rows, but usually not its header."""
        names = _DEFAULT_FIELDS.split()
        usual = len(names) - 1 <= len(row) <= len(names) and re.fullmatch(r"\d{9,10}\.\d{6},C\w+", ",".join(row[:2]))
        return names[: len(row)] if usual and row[names.index("conn_state")] in (*_STATES, "OTH") else None

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        # JSON logs of every kind are often shipped in one file.
        others = pc.and_(records.keyword("conn_state").is_null(), records.number("orig_pkts").is_null())
        records.skip(others, "not a connection")
        columns = self.native_columns(
            records, readers={"history": records.text, "conn_state": records.capitals}
        ) | self.labels(records)
        columns |= take("time", partial(records.time, epoch=True), "ts")
        columns |= self.endpoints(records, ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"))
        columns |= take("protocol", partial(_protocol, records, columns.get("src_ip")), "proto")
        if records.find("community_id"):
            columns |= take("community_id", records.identifier, "community_id")
        # Zeek leaves the duration and the sizes unset when a connection is a single instant.
        columns |= take("duration", lambda name: records.amount(name).fill_null(0.0), "duration")
        for side, own in (("src", "orig"), ("dst", "resp")):
            columns |= take(f"{side}_packets", records.count, f"{own}_pkts")
            columns |= take(f"{side}_bytes", records.count, f"{own}_bytes")
            if "protocol" not in columns:
                continue
            flags = pc.coalesce(
                records.text("history", partial(_flags, side), pa.int32()),
                records.text("conn_state", partial(_state_flags, side), pa.int32()),
            )
            columns[f"{side}_flags"] = flags = only_for(columns["protocol"], [TCP], flags)
            if {f"{side}_packets", f"{side}_bytes"} <= set(columns) and records.may_have(f"{own}_ip_bytes"):
                seen = records.count(f"{own}_ip_bytes")
                estimate = payload(seen, columns[f"{side}_packets"], columns["protocol"], columns.get("src_ip"), flags)
                # Sizes come from sequence numbers, which a reset or a reused port can put gigabytes apart.
                possible = pc.add(seen, records.count("missed_bytes").fill_null(0))
                usable = pc.invert(pc.greater(columns[f"{side}_bytes"], possible).fill_null(False))
                columns[f"{side}_bytes"] = pc.coalesce(pc.if_else(usable, columns[f"{side}_bytes"], None), estimate)
        if self.partial:
            columns[CONNECTION_ID] = records.identifier("uid")
            is_final = records.text("_path", lambda path: not _SNAPSHOT_LOG.match(path), pa.bool_())
            columns[ENDS] = is_final.fill_null(False) if self._snapshots else is_final
        return columns

    def labels(self, records: RawRecords) -> Columns:
        # IoT-23 appends its two labels with spaces, not tabs, so they share the last column.
        shared = records.find("tunnel_parents label detailed-label", "tunnel_parents label det_label")
        if not shared:
            return super().labels(records)
        self.spellings["label"] = "detailed-label"
        return {name: records.text(shared, partial(_word, place)) for name, place in (("label", 2), (COARSE_LABEL, 1))}


def _grow(sample: pa.Table) -> bool:
    """Whether a connection is listed twice with different durations, as it is in snapshots under any name."""
    if sample.num_columns < 3 or pc.count_distinct(sample["uid"].cast(pa.string())).as_py() == sample.num_rows:
        return False
    known = sample.drop_null()
    return len(known.group_by(["uid", "ts"]).aggregate([])) < len(known.group_by(known.column_names).aggregate([]))


def _word(place: int, cell: str) -> str | None:
    word = [*cell.split(" ", 2), "-", "-"][place]
    return None if word in ("-", "(empty)") else word


def _state_flags(side: str, state: str) -> int | None:
    history = _STATES.get(state.upper())
    return _flags(side, history) if history else None


def _flags(side: str, history: str) -> int:
    bits = 0
    for letter in history if side == "src" else history.swapcase():
        bits |= _HISTORY.get(letter, 0)
    return bits


def _protocol(records: RawRecords, addresses: pa.Array | None, name: str) -> pa.Array:
    """Zeek calls both kinds of ICMP by one name, and numbers other protocols in a column of their own."""
    protocol = pc.coalesce(records.protocol(name), records.count("ip_proto", 255).cast(pa.int32()))
    if addresses is None:
        return protocol
    over_ipv6 = pc.and_(pc.equal(protocol, ICMP), pc.match_substring(addresses, ":")).fill_null(False)
    return pc.if_else(over_ipv6, pa.scalar(ICMPV6, pa.int32()), protocol)
