"""nfdump's CSV, under the short names that it wrote up to 1.7.4 and the longer ones since.

A router's record holds one direction of a conversation, unless `nfdump -B` joined the two. A firewall's (Cisco's NSEL)
is an event in a connection's life, and counts both directions.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import BEGINS, CONNECTION_ID, EITHER_FLAGS, ENDS, FROM_CLIENT, RecordSplitting
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import flag_bits, only_for
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.tcp_options import without_options
from ml.flows.table import ICMP, ICMPV6, TCP, native

DIALECT = "nfdump"

COLUMNS = define(
    DIALECT,
    [
        ("td", "s", "Length of the record"),
        ("pr", CATEGORY, "Protocol"),
        ("flg", CATEGORY, "Every TCP flag seen"),
        ("stos", "", "Type of service"),
        ("ipkt", "packets", "Packets from the record's sender"),
        ("ibyt", "bytes", "Bytes from the record's sender, with IP and transport headers"),
        ("opkt", "packets", "Packets in reply"),
        ("obyt", "bytes", "Bytes in reply, with IP and transport headers"),
    ],
)
_LONG_NAMES: dict[str, Sequence[str]] = {
    "sa": ["srcAddr"],
    "sp": ["srcPort"],
    "da": ["dstAddr"],
    "dp": ["dstPort"],
    "td": ["duration"],
    "pr": ["proto"],
    "flg": ["flags"],
    "stos": ["srcTos", "tos"],
    "ipkt": ["inPackets", "packets"],
    "ibyt": ["inBytes", "bytes"],
    "opkt": ["outPackets"],
    "obyt": ["outBytes"],
}
FORMAT = "%tsr,%tds,%pr,%sa,%sp,%da,%dp,%flg,%stos,%ipkt,%ibyt,%opkt,%obyt,%evt,%nfc,%msec"
"""What to ask of nfdump 1.7.5 and later, as `-o csv:FORMAT`. Their plain `-o csv` has no flags and no replies."""
_SIDES = tuple((native(DIALECT, f"i{what}"), native(DIALECT, f"o{what}")) for what in ("pkt", "byt"))
_RECORDS = RecordSplitting(one_way=True, sums=sum(_SIDES, ()), sides=_SIDES, durations=(native(DIALECT, "td"),))
_LONGEST_SECONDS = 1e8
"""nfdump subtracts the start from the end even where an event has no end, which gives a far larger number."""
_NO_EVENT, _CREATE, _LAST = ("invalid", "ignore", "0"), ("create", "add", "1"), ("delete", "denied", "2", "3")
"""A firewall's events, as different versions of nfdump print them."""
_LEAST_SAMPLING = 4


class Nfdump(Reader):
    format = "nfdump CSV"
    dialect = DIALECT
    _notes: Sequence[str] = ()

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.partial = _RECORDS
        columns = self.convert(sample)
        packets, sizes, replies, seconds, flags = (
            columns[name].to_numpy(False).astype(float) if name in columns else np.full(len(sample), np.nan)
            for name in ("src_packets", native(DIALECT, "ibyt"), "dst_packets", "duration", "src_flags")
        )
        tcp = pc.equal(columns["protocol"], TCP).fill_null(False).to_numpy(False) if "protocol" in columns else []
        sampling = _sampling(packets, sizes, seconds)
        times = columns["time"].cast(pa.int64()).drop_null().to_numpy() if "time" in columns else np.ones(1, int)

        def mostly(holds: np.ndarray) -> bool:
            return bool(2 * holds.sum() >= len(holds))

        self.coverage = Coverage(
            sampling=sampling,
            tcp_flags=mostly(flags[tcp] > 0),
            both_directions=sampling == 1,
            packets=mostly(packets > 0),
            sizes="estimated",
            time_resolution=1e-3 if (times % 1_000_000).any() else 1.0,
            starts=sampling == 1,
            durations=mostly(seconds >= 0),
            arp=False,
        )
        self._notes = notes = []
        if sampling > 1:
            notes.append(
                f"The packets were sampled 1 in {sampling:,}. The counts are scaled up, and most short connections "
                "are missing."
            )
        if sample.find("firstSeen") and not sample.find("flags"):
            notes.append(f"The file has no TCP flags. To get them, export it with nfdump -o 'csv:{FORMAT}'.")
        elif (replies[tcp] > 0).any() and (columns[EITHER_FLAGS].fill_null(0).to_numpy() > 0).any():
            notes.append("nfdump -b and -B lose each side's TCP flags. Without them, Flowglass joins the records.")

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return any(names <= set(keys) for names in ({"sa", "da", "ipkt", "ibyt"}, {"firstseen", "srcaddr", "dstaddr"}))

    def convert(self, records: RawRecords) -> Columns:
        def take(column: str, read: Callable[[str], pa.Array], name: str) -> Columns:
            return self.take(records, column, read, name, *_LONG_NAMES[name])

        columns = self.native_columns(records, _LONG_NAMES, {"flg": lambda name: records.text(name, str.upper)})
        columns |= self.labels(records) | self.take(records, "time", records.time, "ts", "firstSeen")
        columns |= take("protocol", records.protocol, "pr") | take("duration", records.amount, "td")
        for side, own, way in (("src", "s", "i"), ("dst", "d", "o")):
            columns |= take(f"{side}_ip", records.address, f"{own}a")
            columns |= take(f"{side}_port", partial(_port, records, columns.get("protocol"), side), f"{own}p")
            columns |= take(f"{side}_packets", records.count, f"{way}pkt")
            columns |= take(f"{side}_bytes", records.count, f"{way}byt")
        for name in ("dst_packets", "dst_bytes"):
            columns.setdefault(name, pa.repeat(0, len(records)))
        for name in filter(columns.__contains__, ("duration", native(DIALECT, "td"))):
            columns[name] = pc.if_else(pc.less(columns[name], _LONGEST_SECONDS), columns[name], None)
        if {"time", "duration"} <= set(columns) and (happened := records.find("msec", "eventTime")):
            began = pc.divide(columns["time"].cast(pa.int64()).cast(pa.float64(), safe=False), 1e3)
            seconds = pc.divide(pc.subtract(records.number(happened, lenient=True), began), 1e3)
            plausible = pc.and_(pc.greater_equal(seconds, 0.0), pc.less(seconds, _LONGEST_SECONDS))
            columns["duration"] = pc.coalesce(columns["duration"], pc.if_else(plausible, seconds, None))
        for note in self._notes:
            records.skips.note(note)
        columns[EITHER_FLAGS] = records.text(records.find("flg", "flags") or "flg", _bits, pa.int32())
        if not {"protocol", "src_packets", "src_bytes"} <= set(columns):
            return {name: values for name, values in columns.items() if not name.endswith("_bytes")}
        return columns | self._counts(records, columns)

    def _counts(self, records: RawRecords, columns: Columns) -> Columns:
        """Each side's flags and payload, and what a firewall's event says of its connection."""
        named = records.keyword(records.find("event", "evt") or "event")
        nothing, creates, ends = (pc.is_in(named, pa.array(names)) for names in (_NO_EVENT, _CREATE, _LAST))
        uncounted = pc.and_(pc.equal(columns["src_packets"], 0), pc.equal(columns["dst_packets"], 0)).fill_null(False)
        is_named = pc.and_not(named.is_valid(), nothing)
        is_event = pc.or_(is_named, uncounted)
        if "duration" in columns:
            is_event = pc.or_(
                is_event, pc.greater(records.number(self.spellings["duration"]), _LONGEST_SECONDS).fill_null(False)
            )
        empty = pc.and_(pc.equal(columns["src_bytes"], 0), pc.equal(columns["dst_bytes"], 0))
        # Where events have no names, one that counts nothing is a create event, or ends a failed attempt.
        begins = pc.if_else(is_named, creates, pc.if_else(is_event, empty, None))
        number = records.count(records.find("connectionID", "nfc") or "connectionID")
        found: Columns = {
            FROM_CLIENT: pc.if_else(is_event, True, None),
            BEGINS: begins,
            ENDS: pc.if_else(ends, True, pc.if_else(begins, False, None)),
            CONNECTION_ID: pc.if_else(pc.greater(number, 0), number, None).cast(pa.string()),
        }
        either = only_for(columns["protocol"], [TCP], columns[EITHER_FLAGS])
        # No flags at all means that the exporter sends none. Those of a joined record tell nothing about either side.
        own = pc.and_(pc.and_not(pc.equal(columns["dst_packets"], 0), is_event), pc.greater(either, 0))
        flags = pc.if_else(own, either, None)
        if records.find("flg", "flags"):
            found |= {"src_flags": flags, "dst_flags": pc.subtract(flags, flags)}
        found[EITHER_FLAGS] = either
        unflagged = pc.and_(pc.equal(columns["protocol"], TCP), flags.is_null()).fill_null(False)
        for side in ("src", "dst"):
            packets, size = columns[f"{side}_packets"], columns[f"{side}_bytes"]
            estimate = self.without_headers(columns | found, side, exact_flags=True)[f"{side}_bytes"]
            estimate = pc.if_else(unflagged, without_options(estimate, packets), estimate)
            # A firewall counts payload, and has counted nothing yet when it creates the connection.
            found[f"{side}_bytes"] = pc.if_else(creates, None, pc.if_else(is_event, size, estimate))
            found[f"{side}_packets"] = pc.if_else(uncounted, None, packets)
        return found


def _sampling(packets: np.ndarray, sizes: np.ndarray, seconds: np.ndarray) -> int:
    """nfcapd multiplies the counts by the sampling rate, so a record of one instant then has that many packets."""
    counted = packets > 0
    instants = packets[counted & (seconds == 0)]
    if not len(instants):
        return 1
    rates, times = np.unique(instants, return_counts=True)
    rate = rates[times.argmax()]
    scaled = (packets[counted] % rate == 0) & (sizes[counted] % rate == 0)
    # The lower the rate, the more records it takes to rule out chance.
    sure = _LEAST_SAMPLING <= rate < 2**32 and scaled.mean() >= 0.5 and rate * scaled.sum() >= 100
    return int(rate) if sure else 1


def _port(records: RawRecords, protocol: pa.Array | None, side: str, name: str) -> pa.Array:
    """For ICMP, the destination port holds type.code, or type * 256 + code. They become the two ports."""
    if protocol is None or not (target := records.find("dp", "dstPort")):
        return records.port(name)
    packed = only_for(protocol, [ICMP, ICMPV6], records.number(target)).to_numpy(zero_copy_only=False)
    hundredths = np.rint(packed % 1 * 100)
    dotted = (packed // 1, np.where(hundredths % 10, hundredths, hundredths // 10))
    kind, code = np.where(packed > 255, np.divmod(packed // 1, 256), dotted)
    icmp = pa.array(kind if side == "src" else code, mask=np.isnan(packed))
    return records.port(name, pc.coalesce(icmp, records.number(name)))


def _bits(flags: str) -> int:
    return int(flags, 16) & 0xFF if flags.lower().startswith("0x") else flag_bits(flags)
