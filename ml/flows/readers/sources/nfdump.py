"""nfdump's CSV, under the short names that it wrote up to 1.7.4 and the longer ones since.

Unless nfdump joined them, each record holds one direction of a conversation.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.dialects import CATEGORY, define
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.protocols import flag_bits, only_for
from ml.flows.readers.raw_records import RawRecords
from ml.flows.table import ACK, ICMP, ICMPV6, SYN, TCP, UDP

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
_FIRST_CLIENT_PORT = 32768


class Nfdump(Reader):
    format = "nfdump CSV"
    dialect = DIALECT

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
        one_way = pc.equal(columns["dst_packets"], 0)
        if "protocol" in columns and (found := records.find("flg", "flags")):
            # A joined record merges both sides' flags, which then tell nothing about either.
            flags = only_for(
                columns["protocol"], [TCP], pc.if_else(one_way, records.text(found, _bits, pa.int32()), None)
            )
            columns["src_flags"], columns["dst_flags"] = flags, pc.subtract(flags, flags)
        for side in ("src", "dst"):
            columns |= self.without_headers(columns, side, exact_flags=True)
        if one_way.true_count == len(records):
            records.skips.note("Each record is one direction, so a conversation is two flows; nfdump -B joins them.")
        return _client_first(columns, one_way)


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


def _client_first(columns: Columns, one_way: pa.Array) -> Columns:
    """Swap the sides of records that a server sent: those from a service's port to a client's, except a bare SYN."""
    sides = [name.removeprefix("src_") for name in columns if name.startswith("src_")]
    if not {"protocol", "src_port", *(f"dst_{name}" for name in sides)} <= set(columns):
        return columns
    source, target = columns["src_port"], columns["dst_port"]
    reply = pc.and_(one_way, pc.is_in(columns["protocol"], pa.array([TCP, UDP], pa.int32())))
    crosses = (pc.and_(pc.less(source, edge), pc.greater_equal(target, edge)) for edge in (1024, _FIRST_CLIENT_PORT))
    reply = pc.and_(reply, pc.or_(*crosses))
    if "src_flags" in columns:
        reply = pc.and_not(reply, pc.equal(pc.bit_wise_and(columns["src_flags"], SYN | ACK), SYN).fill_null(False))
    reply = reply.fill_null(False)
    return columns | {
        f"{side}_{name}": pc.if_else(reply, columns[f"{other}_{name}"], columns[f"{side}_{name}"])
        for name in sides
        for side, other in (("src", "dst"), ("dst", "src"))
    }
