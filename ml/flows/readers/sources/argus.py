"""Argus records as `ra` prints them, which the CTU datasets call binetflow."""

import socket
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import BEGINS, FROM_CLIENT, RecordSplitting
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import ETHERNET, SCTP, only_for, payload, state_flags
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.tcp_options import without_options
from ml.flows.table import ACK, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP, native

DIALECT = "argus"

COLUMNS = define(
    DIALECT,
    [
        ("Dur", "s", "Length of the record"),
        ("Proto", CATEGORY, "Protocol"),
        ("Dir", CATEGORY, "Direction of the traffic; a question mark where Argus missed the start"),
        ("State", CATEGORY, "State of the flow, or the TCP flags of each side"),
        ("sTos", "", "Type of service from the source"),
        ("dTos", "", "Type of service from the destination"),
        ("sTtl", "", "Time to live of the source's packets"),
        ("dTtl", "", "Time to live of the destination's packets"),
        ("TotPkts", "packets", "Packets in both directions"),
        ("SrcPkts", "packets", "Packets from the source"),
        ("DstPkts", "packets", "Packets from the destination"),
        ("TotBytes", "bytes", "Bytes in both directions, in whole frames"),
        ("SrcBytes", "bytes", "Bytes from the source, in whole frames"),
        ("DstBytes", "bytes", "Bytes from the destination, in whole frames"),
        ("SAppBytes", "bytes", "Payload from the source"),
        ("DAppBytes", "bytes", "Payload from the destination"),
        ("SrcLoss", "packets", "Source packets sent again or dropped"),
        ("DstLoss", "packets", "Destination packets sent again or dropped"),
        ("SrcWin", "bytes", "TCP window that the source advertised"),
        ("DstWin", "bytes", "TCP window that the destination advertised"),
        ("TcpRtt", "s", "Length of the TCP handshake"),
    ],
)
_SMALLEST_TCP_FRAME = ETHERNET + 40
_COUNTED = (("SrcPkts", "DstPkts"), ("SrcBytes", "DstBytes"), ("SAppBytes", "DAppBytes"), ("SrcLoss", "DstLoss"))
_STATUS_RECORDS = RecordSplitting(
    sums=tuple(native(DIALECT, name) for pair in (*_COUNTED, ("TotPkts", "TotBytes")) for name in pair),
    sides=tuple(
        (native(DIALECT, src), native(DIALECT, dst))
        for src, dst in (*_COUNTED, ("sTos", "dTos"), ("sTtl", "dTtl"), ("SrcWin", "DstWin"))
    ),
    durations=(native(DIALECT, "Dur"),),
)


class Argus(Reader):
    format = "Argus"
    dialect = DIALECT

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.partial = _STATUS_RECORDS
        self.coverage = replace(self.coverage, sizes="exact" if sample.find("SAppBytes") else "estimated")
        # Argus counts whole frames. A tunnel's have no Ethernet header, which shows in packets too small to hold one.
        sizes = pc.divide(
            sample.number("SrcBytes"), pc.max_element_wise(sample.number("SrcPkts"), 1.0, skip_nulls=False)
        )
        small = pc.and_(pc.greater_equal(sizes, 40.0), pc.less(sizes, float(_SMALLEST_TCP_FRAME)))
        self._link = 0 if pc.and_(small, pc.equal(sample.protocol("Proto"), TCP)).true_count else ETHERNET

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        counts = {"totpkts", "totbytes", "srcpkts", "srcbytes"}
        return (
            "proto" in keys
            and not counts.isdisjoint(keys)
            and len({"srcaddr", "dstaddr", "dport", "dur", "dir"} & set(keys)) >= 3
        )

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        records.skip(pc.equal(records.keyword("Proto"), "man"), "management record")
        columns = self.native_columns(records, readers={"State": records.capitals}) | self.labels(records)
        columns |= take("time", records.time, "StartTime") | take("duration", records.amount, "Dur")
        columns |= take("protocol", records.protocol, "Proto")
        protocol = columns["protocol"]
        for place, (side, own) in enumerate((("src", "Src"), ("dst", "Dst"))):
            columns |= take(f"{side}_ip", partial(records.address, lenient=True), f"{own}Addr")
            ports = take(f"{side}_port", partial(_port, records), f"{own[0]}port")
            columns |= {name: only_for(protocol, [TCP, UDP, SCTP], values) for name, values in ports.items()}
            if records.find("State"):
                flags = records.text("State", partial(state_flags, place), pa.int32())
                columns[f"{side}_flags"] = only_for(protocol, [TCP], flags)
        if {"src_port", "dst_port"} <= set(columns):
            # For ICMP, Sport holds the code and the type. They become the two ports, as for the meter and Zeek.
            packed = only_for(protocol, [ICMP, ICMPV6], _port(records, "Sport"))
            columns["src_port"] = pc.coalesce(columns["src_port"], pc.bit_wise_and(packed, 0xFF).cast(pa.int32()))
            columns["dst_port"] = pc.coalesce(columns["dst_port"], pc.shift_right(packed, 8).cast(pa.int32()))
        columns |= self._counts(records, columns)
        if self.partial:
            # Argus puts a question mark in the direction of a TCP connection whose handshake it missed.
            saw_start = records.text("Dir", lambda arrow: "?" not in arrow, pa.bool_())
            columns[FROM_CLIENT] = only_for(protocol, [TCP], pc.if_else(saw_start, True, None))
            if {"src_flags", "src_bytes"} <= set(columns):
                columns |= _from_state_words(records, columns)
        return columns

    def _counts(self, records: RawRecords, columns: Columns) -> Columns:
        sizes, packets = _each_way(records, "Bytes"), _each_way(records, "Pkts")
        total = records.count("TotPkts")
        counts: Columns = {}
        if not records.find("SrcPkts", "DstPkts", "SrcBytes", "DstBytes"):
            return counts
        if not records.find("SrcPkts", "DstPkts"):
            records.skips.note(
                "The file has no SrcPkts, so each side's packets are unknown where both sides sent some."
            )
        for side, other, own in (("src", "dst", "Src"), ("dst", "src", "Dst")):
            # CTU-13 has only the total of packets, which is one side's where the other sent nothing.
            alone = pc.if_else(pc.equal(sizes[side], 0), 0, pc.if_else(pc.equal(sizes[other], 0), total, None))
            counts[f"{side}_packets"] = pc.coalesce(packets[side], alone)
            self.spellings[f"{side}_packets"] = records.find(f"{own}Pkts", "TotPkts") or "TotPkts"
            self.spellings[f"{side}_bytes"] = records.find(f"{own[0]}AppBytes", f"{own}Bytes", "TotBytes") or "TotBytes"
            if records.find(f"{own[0]}AppBytes"):
                counts[f"{side}_bytes"] = records.count(f"{own[0]}AppBytes")
                continue
            headers = pc.coalesce(counts[f"{side}_packets"].cast(pa.float64(), safe=False), pc.divide(total, 2.0))
            exact = pc.match_substring(records.keyword("State"), "_")
            flags = pc.if_else(exact, columns[f"{side}_flags"], None) if f"{side}_flags" in columns else None
            counts[f"{side}_bytes"] = payload(
                sizes[side], headers, columns["protocol"], columns.get("src_ip"), flags, self._link
            )
        return counts


def _from_state_words(records: RawRecords, columns: Columns) -> Columns:
    """Without `ra -Z b`, a TCP record has one word for its state. The counts and the direction tell the rest."""
    state = only_for(columns["protocol"], [TCP], records.capitals("State"))
    worded = pc.is_in(state, pa.array(["REQ", "INT", "ACC", "CON", "FIN", "CLO", "RST"])).to_numpy(False)
    if not worded.any():
        return {}
    reset, opening = (pc.is_in(state, pa.array(words)).to_numpy(False) for words in (["RST"], ["REQ", "INT"]))
    saw_start = columns[FROM_CLIENT].fill_null(False).to_numpy(False)
    sent, received = (columns[f"{side}_packets"].fill_null(3).to_numpy() for side in ("src", "dst"))
    found: Columns = {BEGINS: pa.array(opening, mask=~worded)}
    data = {}
    for side in ("src", "dst"):
        size = columns[f"{side}_bytes"]
        if not records.find(f"{side[0]}AppBytes"):
            size = pc.if_else(opening, 0, size)
            size = pc.if_else(worded, without_options(size, columns[f"{side}_packets"]), size)
        found[f"{side}_bytes"], data[side] = size, size.fill_null(0).to_numpy() > 0
    connected = data["src"] | data["dst"] | (sent >= 3) & (received >= 2) | ~saw_start
    # With no connection made, a reset is the server's refusal, or a scanner's answer to the server's SYN.
    half_open = sent > received
    after_reset = {
        "src": np.select([connected, half_open], [ACK | RST, SYN | RST], SYN),
        "dst": np.select([connected, half_open], [ACK, SYN | ACK], ACK | RST),
    }
    for side, packets in (("src", sent), ("dst", received)):
        flags = np.where(reset, after_reset[side], columns[f"{side}_flags"].fill_null(0).to_numpy())
        flags |= SYN * (saw_start & (connected | ~reset)) | (PSH | ACK) * data[side]
        inferred = pa.array(flags * (packets > 0), pa.int32())
        found[f"{side}_flags"] = pc.if_else(worded, inferred, columns[f"{side}_flags"])
    return found


def _each_way(records: RawRecords, what: str) -> Columns:
    total, source, target = (records.count(f"{way}{what}") for way in ("Tot", "Src", "Dst"))
    rest = (pc.max_element_wise(pc.subtract(total, known), 0, skip_nulls=False) for known in (target, source))
    return {"src": pc.coalesce(source, next(rest)), "dst": pc.coalesce(target, next(rest))}


def _port(records: RawRecords, name: str) -> pa.Array:
    """Without -n, `ra` prints the names of services."""
    numbers, cells = records.port(name, records.number(name, lenient=True)), records.cells(name).cast(pa.string())
    named = pc.if_else(numbers.is_null(), pc.utf8_trim_whitespace(cells), None).dictionary_encode()
    return pc.coalesce(numbers, pa.array(map(_service, named.dictionary.to_pylist()), pa.int32()).take(named.indices))


def _service(name: str) -> int | None:
    try:
        return socket.getservbyname(name.lower())
    except (OSError, ValueError):
        return None
