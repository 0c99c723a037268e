"""Groups a baseline's alerts by host and far end, and keeps the totals of each group."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ml.detection.contract import Finding
from ml.detection.domain_names import public_domain
from ml.flows.addresses import AddressCodec
from ml.flows.dialects.habit_features import FLAGS
from ml.flows.records import FlowFlag, has

SLOT_SECONDS = 600
MOST_FAR_ENDS = 100
"""Of one host in one slot of time. Its other alerts share a lead."""
_MOST_VALUES = 50
_WEB = {80: "http", 443: "tls"}
_NEW_TO_HOST = ("new_destination_for_host", "new_inside_peer", "new_service_for_host", "new_software_for_host")


class ContactName(NamedTuple):
    host: str
    """The inside end."""
    far_end: str | None
    """A registered domain or an address. Alerts in which only sizes or hours are new have none, nor do inbound ones."""
    inbound: bool


class Service(NamedTuple):
    protocol: int
    port: int
    content: str | None

    @property
    def is_web(self) -> bool:
        return self.port in _WEB and self.content in (_WEB[self.port], "quic", "unknown", None)


class Alerts:
    """A batch's alerts, with what the baseline found new in each."""

    def __init__(self, found: Finding, flows: pa.Table) -> None:
        self.records, self.scores = found.flows, found.scores
        self.flags = {
            name: flows[name].to_numpy() == 1 if name in flows.column_names else np.zeros(len(flows), bool)
            for name in FLAGS
        }
        # Sensors also fail to recognise a connection whose start they missed, or that a browser never used.
        self.flags["unknown_protocol"] &= has(self.records, FlowFlag.OPENED) & ~np.isin(self.records["port"], [*_WEB])
        self.names, self.contents, self.software = (
            flows[name].to_pylist() if name in flows.column_names else [None] * len(flows)
            for name in ("name", "service", "client_software")
        )

    def by_contact(self, addresses: AddressCodec) -> Iterator[tuple[ContactName, list[int]]]:
        """The positions of each contact's alerts in each slot of time, the earliest slots first."""
        records = self.records
        inbound = ~has(records, FlowFlag.FROM_HOME)
        is_new = np.any([self.flags[name] for name in _NEW_TO_HOST], axis=0)
        is_new &= ~(inbound | has(records, FlowFlag.TO_MANY | FlowFlag.REPLY))
        hosts = np.where(inbound, records["dst"], records["src"])
        columns = (records["start"] // SLOT_SECONDS, hosts, inbound, records["dst"], is_new)
        groups: defaultdict[tuple, defaultdict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
        for place, (*key, server, new) in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
            own = groups[tuple(key)]
            far_end = (public_domain(self.names[place] or "") or addresses.text(server)) if new else None
            own[far_end if far_end in own or len(own) < MOST_FAR_ENDS else None].append(place)
        for (_, host, is_inbound), own in sorted(groups.items()):
            for far_end, places in own.items():
                yield ContactName(addresses.text(host), far_end, is_inbound), places


@dataclass(eq=False)
class Contact:
    """The alerts under one `ContactName`, until they pause. Its dictionaries are sets that keep their order."""

    key: str
    host: str
    far_end: str | None
    inbound: bool
    first: float
    last: float
    flows: int = 0
    score: float = 0.0
    sent: float = 0.0
    received: float = 0.0
    answered: bool = False
    flags: set[str] = field(default_factory=set)
    contents: set[str | None] = field(default_factory=set)
    """The protocols that its flows showed."""
    slots: dict[float, None] = field(default_factory=dict)
    new_services: dict[Service, bool] = field(default_factory=dict)
    """Those that are new to the host, each with whether it is new to the site."""
    new_software: dict[str, None] = field(default_factory=dict)
    signs: dict[str, float] = field(default_factory=dict)
    incident: "Contact | None" = None
    """The contact whose incident has its flows, which may be itself."""
    joined: list[str] = field(default_factory=list)
    """The other far ends in its incident."""

    @property
    def has_unknown_protocol(self) -> bool:
        """Beside web connections, an unrecognised one is most likely another of them."""
        return "unknown_protocol" in self.flags and self.contents.isdisjoint(_WEB.values())

    def add(self, alerts: Alerts, places: list[int]) -> None:
        """Count some alerts of one slot of time."""
        own = alerts.records.take(places)
        self.first, self.last = min(self.first, float(own["start"].min())), max(self.last, float(own["end"].max()))
        self.flows += len(own)
        self.score = max(self.score, float(alerts.scores[places].max()))
        self.sent += float(own["src_bytes"].sum())
        self.received += float(own["dst_bytes"].sum())
        self.answered |= not has(own, FlowFlag.FAILED).all()
        self.flags.update(name for name, raised in alerts.flags.items() if raised[places].any())
        _keep(self.slots, float(own["start"][0] // SLOT_SECONDS), None)
        for place, (protocol, port) in zip(places, own[["protocol", "port"]].tolist(), strict=True):
            self.contents.add(alerts.contents[place])
            if alerts.flags["new_service_for_host"][place]:
                service = Service(protocol, port, alerts.contents[place])
                _keep(self.new_services, service, bool(alerts.flags["new_service_for_site"][place]))
            if alerts.flags["new_software_for_host"][place]:
                _keep(self.new_software, alerts.software[place], None)


def _keep(values: dict, key: object, value: object) -> None:
    if len(values) < _MOST_VALUES:
        values[key] = value
