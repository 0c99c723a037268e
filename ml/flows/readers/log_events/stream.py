"""Tables and logs as one stream of flows and events."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError, NoFlows, NotFlows
from ml.events.table import no_events
from ml.flows.readers.archives import InputFile, InputFiles
from ml.flows.readers.log_events.files import LogFile
from ml.flows.readers.log_events.records import LogRecords, among, each, event_table, fields_of
from ml.flows.readers.log_events.suricata import EveLogs
from ml.flows.readers.log_events.zeek import ZeekLogs, local_addresses
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.stream import TableStream
from ml.flows.receipt import Receipt
from ml.flows.table import COMMON, LABEL, TCP, UDP, plain_name
from ml.runtime.threads import prefetch, run_in_threads

MOST_LOCAL_ADDRESSES = 4096
_SERVICES = {
    **{"ssl": "tls", "krb": "kerberos", "krb_tcp": "kerberos", "krb5": "kerberos", "dce_rpc": "rpc", "dcerpc": "rpc"},
    **{"rfb": "vnc", "ldap_tcp": "ldap", "ldap_udp": "ldap", "rdpeudp": "rdp", "bittorrent-dht": "bittorrent"},
    **{"gssapi": "smb", "failed": "unknown", "ikev2": "ike", "pgsql": "postgresql"},
}
_FLOW_COLUMNS = ("time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "community_id")
_NOTHING = "These Zeek logs hold no flows and no events: add the conn log."
_Parsed = tuple[str, LogRecords, Callable[[], pa.Table]]
"""A file's name, a batch of its records, and a call that gives their events."""


class _FlowFiles(InputFiles):
    """The input without Zeek's protocol logs, which the readers of flows would only sample and refuse."""

    def __iter__(self) -> Generator[InputFile]:
        return (member for member in super().__iter__() if not LogFile(member).holds_only_events)


class LogMemory:
    """What the next slice of a followed log needs from the earlier ones, such as their certificates."""

    def __init__(self) -> None:
        self.zeek, self.eve = ZeekLogs(), EveLogs()
        self.kinds: set[str] = set()


class LogStream:
    """The protocol logs' events come first, with empty batches of flows, so that names are known before their flows."""

    def __init__(
        self, paths: Sequence[Path], options: ReadOptions, *, live: bool = False, memory: LogMemory | None = None
    ) -> None:
        self._memory = memory or LogMemory()
        self._files, self._found = InputFiles(paths), list[pa.Table]()
        self._flows: TableStream | None = None
        self._refusal: InputError | None = None
        self._counts: Counter[str] = Counter()
        self._unreadable: Counter[str] = Counter()
        self._logs_read = 0.0
        try:
            self._flows = TableStream(paths, options, live=live, files=_FlowFiles(paths))
        except NotFlows as refusal:
            logs = [log for log in map(LogFile, self._files) if log.is_zeek]
            if not logs:
                raise
            self._refusal = NoFlows(_NOTHING, {}) if all(log.holds_only_events for log in logs) else refusal
        self.receipt = self._flows.receipt if self._flows else Receipt("Zeek logs", "zeek")
        self.receipt.events = self._counts
        self._has_logs = self.receipt.dialect in ("zeek", "suricata")

    @property
    def fraction_read(self) -> float:
        flows = self._flows.fraction_read if self._flows else self._logs_read
        return (self._logs_read + flows) / 2 if self._has_logs else flows

    def take_events(self) -> pa.Table:
        found, self._found = self._found, []
        return pa.concat_tables(found) if found else no_events()

    def __iter__(self) -> Iterator[pa.Table]:
        batches: Iterator[pa.Table] = iter(self._flows or ())
        if not self._has_logs:
            yield from batches
            return
        try:
            first: list[pa.Table] = [next(batches)] if self._flows else []
        except NoFlows as refusal:
            first, self._refusal = [], refusal
        common = pa.schema([(name, column.type) for name, column in COMMON.items() if name not in LABEL])
        empty = (first[0].schema if first else self.receipt.coverage.stamped(common)).empty_table()
        for events in self._logged_events():
            if self._add(events):
                yield empty
        self._logs_read = 1.0
        if self._refusal and not self._counts:
            raise self._refusal
        if self._refusal:
            self.receipt.notes.append("The logs hold no flow records, so only their events were read.")
        self._memory.kinds.update(self._counts)
        logged = {*self._memory.kinds, *(["quic"] if "tls" in self._memory.kinds else [])}
        for flows in chain(first, prefetch(batches)):
            self._add(_services(flows, logged))
            yield flows

    def _add(self, events: pa.Table) -> int:
        if len(events):
            self._found.append(events)
            self._counts.update({row["values"]: row["counts"] for row in pc.value_counts(events["kind"]).to_pylist()})
        return len(events)

    def _logged_events(self) -> Iterator[pa.Table]:
        zeek, eve = self._memory.zeek, self._memory.eve
        if self.receipt.dialect == "zeek":
            self._read_lookups(zeek)
        for name, records, events in run_in_threads(self._parsers()):
            converted = events()
            self._unreadable[name] += records.unreadable + int(records.dropped.sum())
            yield converted
        yield eve.unanswered()
        self.receipt.notes += [
            f"Unreadable events skipped in {name}: {n:,}." for name, n in (+self._unreadable).items()
        ]

    def _parsers(self) -> Iterator[Callable[[], _Parsed]]:
        for name, file in ((member.name, LogFile(member)) for member in self._files):
            source = self._memory.eve if file.is_eve else self._memory.zeek
            for log, parse in file.batches(_fields(file.is_eve)) if file.is_eve or file.is_zeek else ():
                self._logs_read = self._files.fraction
                # EVE has questions and answers in separate records, so its batches are converted in order.
                yield partial(_parsed, name, parse, source.converters[log], in_order=file.is_eve)

    def _read_lookups(self, zeek: ZeekLogs) -> None:
        """Local addresses are taken from the first batch of each conn log, which saves parsing those logs twice."""
        wanted = {log: fields_of(lookup.add) for log, lookup in zeek.lookups.items()}
        wanted["conn"] = fields_of(local_addresses)
        local: dict[str, None] = {}
        for file in map(LogFile, self._files):
            for log, parse in file.batches(wanted) if file.is_zeek else ():
                if log != "conn":
                    zeek.lookups[log].add(parse())
                elif len(local) < MOST_LOCAL_ADDRESSES:
                    local |= dict.fromkeys(local_addresses(parse()))
                if file.log == "conn":
                    break
        self.receipt.local_addresses = list(local)[:MOST_LOCAL_ADDRESSES] or None


def _parsed(
    name: str, parse: Callable[[], LogRecords], convert: Callable[[LogRecords], pa.Table], *, in_order: bool
) -> _Parsed:
    records = parse()
    if in_order:
        return name, records, partial(convert, records)
    events = convert(records)
    return name, records, lambda: events


@cache
def _fields(of_eve: bool) -> dict[str, dict[str, pa.DataType]]:
    source = EveLogs() if of_eve else ZeekLogs()
    return {log: fields_of(convert) for log, convert in source.converters.items()}


def _services(flows: pa.Table, logged: set[str]) -> pa.Table:
    """One event for each flow with payload, unless its protocol has a log that gave events."""
    column = next((name for name in flows.column_names if plain_name(name) in ("service", "app_proto")), None)
    if column is None or not {"protocol", "src_bytes", "dst_bytes"} <= set(flows.column_names):
        return no_events()

    def name_of(listed: str) -> str | None:
        # Zeek marks with a minus what it first took the flow for.
        names = [_SERVICES.get(name, name.removeprefix("spicy_")) for name in listed.split(",") if name[:1] != "-"]
        return None if logged.intersection(names) else next(iter(names), "unknown")

    names = each(flows[column].combine_chunks().fill_null("unknown"), name_of)
    has_payload = pc.greater(pc.max_element_wise(flows["src_bytes"], flows["dst_bytes"]), 0)
    keep = pc.and_(pc.and_(has_payload, names.is_valid()), among(flows["protocol"], TCP, UDP))
    kept = flows.select([name for name in _FLOW_COLUMNS if name in flows.column_names])
    kept = kept.append_column("operation", names).filter(keep)
    return event_table(len(kept), {"kind": "service", **{name: kept[name] for name in kept.column_names}})
