"""H23Q and other tables of tshark fields. Each row is one packet, and is read as a flow of that one packet.

Fields beyond those listed here are read too, as numbers.
"""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.dialects import CATEGORY, define, describe
from ml.flows.labels import is_label_like
from ml.flows.readers.contract import Columns, Keys, Reader
from ml.flows.readers.numbers import finite, parse_numbers
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import RawRecords, key
from ml.flows.table import TCP, UDP, native, plain_name

DIALECT = "h23q"

COLUMNS = define(
    DIALECT,
    [
        ("frame.len", "bytes", "Size of the frame"),
        ("frame.protocols", CATEGORY, "Protocols in the frame"),
        ("ip.len", "bytes", "Size of the IP packet"),
        ("ip.ttl", "", "Time to live"),
        ("tcp.len", "bytes", "TCP payload"),
        ("tcp.flags.syn", "", "Whether the packet has SYN"),
        ("udp.length", "bytes", "Size of the UDP datagram, with its header"),
        ("quic.packet_length", "bytes", "Size of the QUIC packets in the datagram"),
        ("http.request.method", CATEGORY, "HTTP method"),
        ("http.content_type", CATEGORY, "Type of the HTTP body"),
        ("http2.headers.method", CATEGORY, "HTTP/2 method"),
    ],
)
# Fields that identify a time, host or connection would let a model learn the lab instead of the attack.
_IDENTIFYING = re.compile(
    r"^eth\.|^frame\.(number|time(_epoch|_relative|_utc)?)$|[._](src|dst|addr|host|srcport|port|stream|id|[sd]cid)$"
    r"|\.(src|dst)[._]|\.(seq|ack)_raw$|checksum$|timestamp|connection\.number|random"
)
_LENGTH = re.compile(r"len(gth)?$")
_JOINT = r"(?P<digit>[^eE]|0x[0-9a-fA-F]+)\+"
_DEFINED = {key(plain_name(name)): plain_name(name) for name in COLUMNS}


class H23q(Reader):
    format = "H23Q"
    dialect = DIALECT

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)
        fields = {_DEFINED.get(key(name), name.lower()): name for name in sample.names}
        self._fields = {
            field: name
            for field, name in sorted(fields.items())
            if "." in field and not _IDENTIFYING.search(field) and not is_label_like(field)
        }

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        return "framelen" in keys and sum(name.startswith(("ip", "tcp", "udp", "quic", "http")) for name in keys) >= 3

    def convert(self, records: RawRecords) -> Columns:
        take = partial(self.take, records)
        columns = self.labels(records)
        for field, name in self._fields.items():
            is_text = describe(native(DIALECT, field)).type == pa.string()
            read = records.keyword if is_text else partial(_values, records, summed=bool(_LENGTH.search(field)))
            columns |= take(native(DIALECT, field), read, name)
        columns |= take("time", partial(records.time, epoch=True), "frame.time_epoch")
        for side in ("src", "dst"):
            columns |= take(
                f"{side}_ip", partial(records.text, read=lambda text: re.split("[+,]", text)[0]), f"ip.{side}"
            )
            if records.find(f"tcp.{side}port", f"udp.{side}port"):
                ports = pc.coalesce(*(_values(records, f"{layer}.{side}port") for layer in ("tcp", "udp")))
                columns[f"{side}_port"] = ports.cast(pa.int32(), safe=False)
        if records.find("tcp.len", "udp.length"):
            is_tcp, is_udp = (_values(records, name).is_valid() for name in ("tcp.len", "udp.length"))
            columns["protocol"] = pc.if_else(is_tcp, TCP, pc.if_else(is_udp, UDP, None)).cast(pa.int32())
        return columns


def _values(records: RawRecords, name: str, summed: bool = False) -> pa.Array:
    """A field that a packet repeats has its values joined by +. Lengths add up; others take the first."""
    cells = records.cells(name)
    if not pa.types.is_string(cells.type) or not pc.match_substring(cells, "+").true_count:
        return records.number(name, lenient=True)
    parts = pc.split_pattern(pc.replace_substring_regex(cells.fill_null(""), _JOINT, r"\1|"), "|")
    values = finite(parse_numbers(parts.flatten(), ".", name)[0])
    if not summed:
        return values.take(parts.offsets[:-1])
    rows = pa.table({"row": parts.value_parent_indices(), "value": values})
    return (
        rows.group_by("row", use_threads=False)
        .aggregate([("value", "sum")])
        .sort_by("row")["value_sum"]
        .combine_chunks()
    )
