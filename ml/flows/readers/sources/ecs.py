"""Flows in the Elastic Common Schema (ECS), as JSON documents or as the CSV that Kibana exports."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.dialects import CATEGORY, define
from ml.flows.joining.partial_records import CONNECTION_ID, ENDS, REPORTER, RecordSplitting
from ml.flows.readers.contract import Columns, Keys
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.protocols import ETHERNET, only_for
from ml.flows.readers.raw_records import RawRecords
from ml.flows.readers.sources.fortigate import INTERIM
from ml.flows.readers.sources.traffic_log import COUNTS, TrafficLog, among, blocked, one_way, seconds_between
from ml.flows.table import TCP, native

DIALECT = "ecs"

COLUMNS = define(
    DIALECT,
    [
        ("network.transport", CATEGORY, "Transport protocol"),
        ("network.protocol", CATEGORY, "Application protocol"),
        ("source.bytes", "bytes", "Bytes from the client, as the shipper counts them"),
        ("destination.bytes", "bytes", "Bytes from the server, as the shipper counts them"),
    ],
)
_BYTES = (native(DIALECT, "source.bytes"), native(DIALECT, "destination.bytes"))
_SIDES = (("src", "source"), ("dst", "destination"))
_SHIPPERS = ("event.module", "event.dataset", "data_stream.dataset", "agent.type")
_REPORTERS = ("aws.vpcflow.interface_id", "gcp.vpcflow.reporter", "observer.ip")
_BLOCKED = ("deny", "denied", "drop", "block", "flow_denied", "flow_dropped")
_COUNT_FRAMES = r"^(suricata|packetbeat|flow$|network_traffic|panw|azure)"
_COUNT_PAYLOAD = r"^(gcp|googlecloud)"
_GROUPED = r"^\d{1,3}([,. '\x{a0}\x{202f}]\d{3})+$"
_SIZE = re.compile(r"(\d[\d,]*(?:\.\d+)?) ?([KMGT]?)i?B")


class Ecs(TrafficLog):
    format = "Elastic Common Schema"
    dialect = DIALECT
    omits_unset = True

    def __init__(self, sample: RawRecords, options: ReadOptions) -> None:
        super().__init__(sample, options)

        def filled(*names: str) -> bool:
            return any(sample.identifier(name).null_count < len(sample) for name in names)

        self._counted = filled("source.packets", "source.bytes")
        self._one_way = self._counted and not filled("destination.packets", "destination.bytes", "flow.final")
        self._flagged = self._one_way and filled("netflow.tcp_control_bits")
        self.coverage = Coverage(sizes="estimated", time_resolution=1e-3, packets=filled("source.packets"))
        if self._one_way:
            self.partial = RecordSplitting(one_way=True, sums=_BYTES, sides=(_BYTES,))
        elif filled("flow.final"):
            # Packetbeat reports an open flow again and again.
            self.partial = RecordSplitting(totals=True)

    @classmethod
    def recognises(cls, keys: Keys) -> bool:
        # Without the dots, these are the names of any table of flows.
        dotted = all("." in keys.get(name, "") for name in ("sourceip", "destinationip"))
        return dotted and not {"timestamp", "eventstart"}.isdisjoint(keys)

    def convert(self, records: RawRecords) -> Columns:
        take, whole = partial(self.take, records), partial(_whole, records)
        columns = self.native_columns(records, readers={"source.bytes": whole, "destination.bytes": whole})
        for side, own in _SIDES:
            columns |= take(f"{side}_ip", records.address, f"{own}.ip")
            columns |= take(f"{side}_port", lambda name: records.port(name, whole(name)), f"{own}.port")
            for unit in ("packets", "bytes"):
                columns |= take(f"{side}_{unit}", lambda name: records.count(name, values=whole(name)), f"{own}.{unit}")
        columns |= blocked(columns, among(records.keyword("event.action"), *_BLOCKED))
        self._skip_other_events(records, columns)
        columns |= self._times(records) | self.labels(records)
        if records.may_have("network.transport") or records.may_have("network.iana_number"):
            columns["protocol"] = pc.coalesce(*map(records.protocol, ("network.iana_number", "network.transport")))
        if records.find("network.community_id"):
            columns |= take("community_id", records.identifier, "network.community_id")
        if self._flagged and "protocol" in columns:
            bits = pc.bit_wise_and(records.count("netflow.tcp_control_bits"), 0xFF).cast(pa.int32())
            columns["src_flags"] = only_for(columns["protocol"], [TCP], bits)
        if self._one_way:
            columns |= one_way(columns) | {_BYTES[1]: pa.repeat(0.0, len(records))}
            columns[REPORTER] = pc.coalesce(*map(records.identifier, _REPORTERS))
        elif self.partial:
            columns[CONNECTION_ID] = records.identifier("flow.id")
            columns[ENDS] = pc.not_equal(records.keyword("flow.final"), "false")
            # Packetbeat leaves out the counts of a side that sent nothing.
            columns |= {name: columns[name].fill_null(0) for name in COUNTS if name in columns}
        shipper = pc.coalesce(*map(records.keyword, _SHIPPERS)).fill_null("")
        link = pc.if_else(pc.match_substring_regex(shipper, _COUNT_FRAMES), ETHERNET, 0)
        as_given = pc.match_substring_regex(shipper, _COUNT_PAYLOAD)
        sizes = self.as_payload(columns, link)
        return columns | {name: pc.if_else(as_given, columns[name], size) for name, size in sizes.items()}

    def _skip_other_events(self, records: RawRecords, columns: Columns) -> None:
        """An index holds alerts and DNS or HTTP events too, which repeat the ends and even the counts of a flow."""
        other = pc.or_(columns["src_ip"].is_null(), among(records.keyword("event.kind"), "alert", "signal", "metric"))
        events = records.keyword("suricata.eve.event_type")
        other = pc.or_(other, pc.not_equal(events, "flow").fill_null(False))
        dataset = pc.coalesce(records.keyword("event.dataset"), records.keyword("data_stream.dataset")).fill_null("")
        of_sensor = pc.match_substring_regex(dataset, r"^(zeek\.|network_traffic\.|(dns|http|tls)$)")
        other = pc.or_(other, pc.and_not(of_sensor, pc.match_substring_regex(dataset, r"\.(conn|connection|flow)$")))
        if self._counted:
            counts = [columns[name] for name in COUNTS if name in columns]
            other = pc.or_(other, pc.coalesce(*counts).is_null())
        records.skip(other, "not a flow")
        begun = among(records.keyword("event.action"), "flow_started", "start")
        interim = pc.equal(records.number("event.code", lenient=True), INTERIM).fill_null(False)
        records.skip(pc.or_(begun, interim), "early report of a firewall's session")

    def _times(self, records: RawRecords) -> Columns:
        start = records.time("event.start")
        columns = {"time": pc.coalesce(start, records.time("@timestamp"))}
        self.spellings["time"] = records.find("event.start", "@timestamp") or "@timestamp"
        if records.find("event.duration") or (records.find("event.start") and records.find("event.end")):
            # The field is in nanoseconds, but Kibana shows it in milliseconds with a decimal, or in words.
            shown = pc.match_substring_regex(records.identifier("event.duration"), r"^[\d,]+\.\d\d?$")
            as_kibana = pc.match_substring(records.identifier("@timestamp"), "@").fill_null(False)
            per_second = pc.if_else(pc.and_(shown, as_kibana), 1e3, 1e9)
            stated = pc.divide(_whole(records, "event.duration", lenient=True), per_second)
            columns["duration"] = pc.coalesce(seconds_between(start, records.time("event.end")), stated)
        return columns


def _whole(records: RawRecords, name: str, *, lenient: bool = False) -> pa.Array:
    """A field that holds whole numbers. So Kibana's 56,168 is never a fraction, and its 1.5KB is a rounded size."""
    is_text = (spelled := records.find(name)) and pa.types.is_string(records.schema.field(spelled).type)
    if not is_text:
        return records.number(name)
    encoded = records.identifier(name).dictionary_encode()
    cells = encoded.dictionary
    cells = pc.if_else(pc.match_substring_regex(cells, _GROUPED), pc.replace_substring_regex(cells, r"\D", ""), cells)
    sized = pc.ends_with(cells, "B")
    sizes = pa.array([_size(cell) for cell in cells.filter(sized).to_pylist()], pa.string())
    return records.numbers_in(name, pc.replace_with_mask(cells, sized, sizes).take(encoded.indices), lenient=lenient)


def _size(cell: str) -> str:
    if not (size := _SIZE.fullmatch(cell)):
        return cell
    return f"{float(size[1].replace(',', '')) * 1024 ** ' KMGT'.index(size[2] or ' '):.0f}"
