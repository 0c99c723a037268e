"""The recent contacts of every channel. A channel is a client, a destination and a port.

The destination is the registered domain where a name is known, so a channel holds through a proxy and across addresses.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from ml.detection.behaviours import ports
from ml.detection.behaviours.beaconing.protocol import ProtocolFlag, TlsFlagger, for_each, http_marks, service_marks
from ml.detection.domain_names import registered_domain
from ml.detection.prevalence import SiteHosts
from ml.detection.reputation import at_vendor, is_dynamic, is_popular
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.addresses import HASHED, network_of
from ml.flows.hash_keys import among, key_of, number
from ml.flows.records import FlowFlag, has, join
from ml.flows.table import TCP, UDP

CAPACITY = 400_000
MOST_CONTACTS = 192
"""Of one channel."""
MEMORY_SECONDS = 4 * 86_400.0
_MOST_MARKS = 200_000
_STREAM_PACKETS_A_SECOND = 10
_EXECUTABLES = ("application/x-dosexec", "application/x-executable", "application/x-mach-o-executable")

CONTACT = np.dtype(
    [
        *((name, "u8") for name in ("channel", "destination", "src", "dst", "connection")),
        *((name, "f8") for name in ("start", "since")),
        *((name, "f4") for name in ("seconds", "sent", "received", "packets")),
        *((name, "i4") for name in ("name", "marks", "port", "earlier")),
        ("flags", "u2"),
        ("is_request", "?"),
    ]
)
"""A flow, or an HTTP request inside one. A channel's oldest has in `earlier` and `since` those dropped before it."""


class ContactLog:
    def __init__(self, ignored_ports: Sequence[int]) -> None:
        self.contacts = np.empty(0, CONTACT)
        self.names: dict[int, str] = {}
        self.home_hosts = SiteHosts()
        self.resolving: dict[int, float] = {}
        """When each host's first DNS answer was seen."""
        self.downloads: dict[int, float] = {}
        """When each host last fetched an executable from a small site."""
        self.pending: list[np.ndarray] = []
        self._ignored_ports, self._tls_marks = ignored_ports, TlsFlagger()
        self._connections, self._marks = np.empty(0, np.uint64), np.empty(0, np.int64)

    def add(self, traffic: Traffic) -> None:
        flows, names = traffic.flows, traffic.names
        outward, port = has(flows, FlowFlag.FROM_HOME), flows["port"]
        self.home_hosts.add(flows["src"][outward])
        if len(traffic.events):
            self._add_events(traffic.events)
        # A name server is asked over UDP, so a schedule on its TCP port is no excuse.
        ignored = np.isin(port, self._ignored_ports) & ((port != ports.DNS) | (flows["protocol"] == UDP))
        chosen = (port >= 0) & ~ignored & ~has(flows, FlowFlag.REPLY | FlowFlag.TO_MANY)
        chosen &= (flows["src_packets"] > 0) | (flows["src_bytes"] > 0) | has(flows, FlowFlag.SILENT)
        # A steady stream of datagrams is a call, a game or a VPN.
        stream_packets = _STREAM_PACKETS_A_SECOND * (flows["end"] - flows["start"] + 10)
        chosen &= (flows["protocol"] != UDP) | (flows["src_packets"] < stream_packets)
        # Inside and inbound, only what a protocol shows can tell an implant from the polling of ordinary programs.
        leaves = outward & (~has(flows, FlowFlag.TO_HOME) | np.isin(port, ports.PROXIES))
        at = np.flatnonzero(chosen & (leaves | names.service.astype(bool) & ~np.isin(port, ports.INFRASTRUCTURE)))
        if not len(at):
            return
        flows = flows.take(at)
        contacts = np.zeros(len(at), CONTACT)
        for name in ("src", "dst", "connection", "start", "port", "flags"):
            contacts[name] = flows[name]
        # A flow's own packets say whether it began; other protocols have no such thing.
        contacts["flags"] |= (flows["protocol"] != TCP) * np.uint16(FlowFlag.OPENED)
        contacts["seconds"], contacts["packets"] = flows["end"] - flows["start"], flows["src_packets"]
        contacts["sent"], contacts["received"] = flows["src_bytes"], flows["dst_bytes"]
        marks = self._marks_of(flows["connection"]) | for_each(names.service[at], service_marks)
        self._append(contacts, names.name[at], marks | ProtocolFlag.LOOKED_UP * names.looked_up[at])

    def _add_events(self, events: Events) -> None:
        answers = events.of("dns")
        answered = answers["status"].is_valid().to_numpy() if len(answers) else np.empty(0, bool)
        hosts, first = np.unique(answers.src[answered], return_index=True)
        if len(self.resolving) < _MOST_MARKS:
            for host, at in zip(hosts.tolist(), answers.seconds[answered][first].tolist(), strict=True):
                self.resolving.setdefault(host, at)
        if len(hellos := events.of("tls")):
            self._remember(hellos.connection, self._tls_marks(hellos))
        if not len(requests := events.of("http")):
            return
        marks, names = http_marks(requests), requests.texts("name")
        self._remember(requests.connection, marks)
        small = for_each(names, is_popular) == 0
        fetched = small & ~requests.to_home & np.isin(requests.texts("file_type"), _EXECUTABLES)
        if len(self.downloads) < _MOST_MARKS:
            self.downloads.update(zip(requests.src[fetched].tolist(), requests.seconds[fetched].tolist(), strict=True))
        contacts = np.zeros(len(requests), CONTACT)
        for name in ("src", "dst", "connection", "port"):
            contacts[name] = getattr(requests, name)
        contacts["start"], contacts["is_request"] = requests.seconds, True
        contacts["flags"] = requests.from_home * FlowFlag.FROM_HOME | requests.to_home * FlowFlag.TO_HOME
        kept = small & ~np.isin(requests.port, [*self._ignored_ports, *ports.INFRASTRUCTURE])
        self._append(contacts.compress(kept), names[kept], marks[kept])

    def _remember(self, connections: np.ndarray, marks: np.ndarray) -> None:
        self._connections = np.append(self._connections[-_MOST_MARKS:], connections)
        self._marks = np.append(self._marks[-_MOST_MARKS:], marks)

    def _marks_of(self, connections: np.ndarray) -> np.ndarray:
        numbers, count = number(np.append(self._connections, connections), len(self._connections))
        marks = np.zeros(count + 1, np.int64)
        known = np.flatnonzero(numbers[: len(self._marks)] >= 0)
        np.bitwise_or.at(marks, numbers[known], self._marks[known])
        return marks[numbers[len(self._marks) :]]

    def _append(self, contacts: np.ndarray, names: np.ndarray, marks: np.ndarray) -> None:
        contacts["name"], contacts["since"] = for_each(names, self._number), contacts["start"]
        domains = for_each(names, lambda name: zlib.crc32(own.encode()) if (own := registered_domain(name)) else 0)
        marks = marks | for_each(
            names, lambda name: ProtocolFlag.POPULAR * is_popular(name) | ProtocolFlag.DYNAMIC * is_dynamic(name)
        )
        contacts["marks"], contacts["destination"] = (
            marks,
            np.where(domains, domains.astype(np.uint64), contacts["dst"]),
        )
        # Behind a proxy whose requests are not seen, only their sizes tell one destination from another.
        hidden = (domains == 0) & np.isin(contacts["port"], ports.PROXIES) & has(contacts, FlowFlag.TO_HOME)
        hidden &= (marks & ProtocolFlag.HTTP == 0) & (contacts["sent"] > 0)
        contacts["marks"] |= hidden * ProtocolFlag.PROXIED
        sizes = [np.log1p(contacts[side][hidden]) // 0.5 for side in ("sent", "received")]
        contacts["destination"][hidden] = key_of(contacts["dst"][hidden], *sizes)
        # A private range in which no client has been seen is not this site's, but a partner's or an intruder's.
        foreign = ~among(key_of(network_of(contacts["dst"], 8)), key_of(network_of(self.home_hosts.numbers, 8)))
        foreign &= has(contacts, FlowFlag.FROM_HOME) & (contacts["dst"] < HASHED) & (len(self.home_hosts) > 0)
        contacts["flags"][foreign] &= ~np.uint16(FlowFlag.TO_HOME)
        contacts["channel"] = key_of(contacts["src"], contacts["destination"], contacts["port"])
        # Implants put popular names in plain requests, but then go to an address that the name never had.
        trusted = (marks & ProtocolFlag.POPULAR != 0) & (
            marks & (ProtocolFlag.HTTP | ProtocolFlag.LOOKED_UP) != ProtocolFlag.HTTP
        )
        trusted &= marks & (ProtocolFlag.SELF_SIGNED | ProtocolFlag.LOOKED_UP) != ProtocolFlag.SELF_SIGNED
        self.pending.append(
            contacts.compress(~trusted & (marks & ProtocolFlag.KNOWN_SERVICE == 0) & ~at_vendor(contacts["dst"]))
        )

    def _number(self, name: str) -> int:
        key = zlib.crc32(name.encode()) >> 1
        self.names[key] = name
        return key

    def sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The contacts by channel and time, and where each channel's begin. Only a flow's last snapshot is kept."""
        contacts, self.pending = join([self.contacts, *self.pending]), []
        contacts = contacts.take(np.lexsort((contacts["start"], contacts["channel"])))
        repeated = np.ones(max(len(contacts) - 1, 0), bool)
        for name in ("channel", "connection", "start", "is_request"):
            repeated &= contacts[name][1:] == contacts[name][:-1]
        self.contacts = contacts = contacts.compress(~np.append(repeated, False)[: len(contacts)])
        starts = np.flatnonzero(contacts["channel"][1:] != contacts["channel"][:-1]) + 1
        return contacts, np.concatenate([[0], starts, [len(contacts)]])[: len(contacts) and None]

    def trim(self, bounds: np.ndarray, now: float) -> None:
        """Keep each channel's latest contacts. Past the capacity, channels seen least and longest ago go first."""
        contacts, sizes = self.contacts, np.diff(bounds)
        idle = now - np.maximum.reduceat(contacts["start"] + contacts["seconds"], bounds[:-1])
        kept = np.where(idle > MEMORY_SECONDS, 0, np.minimum(sizes, MOST_CONTACTS))
        if kept.sum() > CAPACITY:
            ranked = np.argsort((np.abs(idle) + 60) / np.clip(kept, 1, 8) ** 2)
            kept[ranked[np.cumsum(kept[ranked]) > CAPACITY * 3 // 4]] = 0
        first, cut = bounds[1:] - kept, (kept > 0) & (kept < sizes)
        flows = np.append(0, np.cumsum(~contacts["is_request"] + contacts["earlier"]))
        contacts["earlier"][first[cut]] += flows[first[cut]] - flows[bounds[:-1][cut]]
        contacts["since"][first[cut]] = contacts["since"][bounds[:-1][cut]]
        self.contacts = contacts.compress(np.arange(len(contacts)) >= np.repeat(first, sizes))
        if len(self.names) > CAPACITY:
            keys = np.fromiter(self.names, np.int64)
            used = keys[among(key_of(keys), key_of(self.contacts["name"]))]
            self.names = {key: self.names[key] for key in used.tolist()}
