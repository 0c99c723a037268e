"""A site baseline's alerts as leads, one for each host and far end. A few signs together make one an incident."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ml.detection.contract import LEAD, Assessment, Detector, Finding
from ml.detection.domain_names import public_domain
from ml.detection.event_tracking import DAY, ExpiringMap, listed, tally
from ml.detection.incident_wording import count, duration
from ml.detection.policy import IncidentPolicy
from ml.flows.addresses import AddressCodec
from ml.flows.dialects.habit_features import FLAGS
from ml.flows.records import FlowFlag, has
from ml.flows.table import ARP, ICMP, ICMPV6, TCP, UDP, UNKNOWN

BASELINE = Detector(
    "site baseline",
    IncidentPolicy(
        UNKNOWN,
        group=None,
        technique=None,
        pause=DAY,
        next_step="Find the process on the host that made these connections, and whether someone installed it.",
    ),
)
"""It is in no competition, so a behaviour can still claim a flow that began as a lead."""

INCIDENT_POINTS = 3
RETRIES = 3
SLOT_SECONDS, LASTING_SLOTS = 600, 6
UPLOAD_BYTES, UPLOAD_RATIO = 1_000_000, 4
SHARED_HOSTS = 3
"""A far end that is new to this many hosts is taken for a change in the site, such as new software."""
NEAR_SECONDS = 3600.0
_NEW_TO_HOST = ("new_destination_for_host", "new_inside_peer", "new_service_for_host", "new_software_for_host")
_MOST_OTHER_LEADS = 20
_PROTOCOLS = {TCP: "TCP", UDP: "UDP", ICMP: "ICMP", ICMPV6: "ICMPv6", ARP: "ARP"}


@dataclass(eq=False)
class _Contact:
    """The alerts of one host with one far end. Without a far end, those in which nothing but sizes or hours are new."""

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
    slots: set[int] = field(default_factory=set)
    services: Counter[str] = field(default_factory=Counter)
    software: Counter[str] = field(default_factory=Counter)
    signs: dict[str, float] = field(default_factory=dict)
    incident: "_Contact | None" = None
    """The contact whose incident has its flows, which may be itself."""
    joined: list[str] = field(default_factory=list)
    """The other far ends in its incident."""

    @property
    def is_strong(self) -> bool:
        """A lone packet without an answer is not, since hosts reply like that to the internet's probes."""
        is_first = self.far_end and not self.flags.isdisjoint(("new_unpopular_destination", "new_inside_peer"))
        is_meant = self.answered or self.flows >= RETRIES
        return bool(is_first and is_meant and sum(self.signs.values()) >= INCIDENT_POINTS)


class BaselineLeads:
    def __init__(self, addresses: AddressCodec) -> None:
        self._addresses = addresses
        self._contacts, self._hosts_of = ExpiringMap(DAY), ExpiringMap(DAY)
        self._incidents, self._other_leads = ExpiringMap(NEAR_SECONDS), ExpiringMap(np.inf)

    def note(self, lead: Finding) -> None:
        """Remember another detector's lead."""
        assert lead.assessment
        for host in lead.assessment.sources[:1]:
            known = self._other_leads.get(host, 0) or self._other_leads.put(host, 0, {})
            known.pop(name := (lead.policy.family, lead.assessment.key), None)
            known[name] = replace(lead.assessment, flow_keys=())
            if len(known) > _MOST_OTHER_LEADS:
                del known[next(iter(known))]

    def findings(self, alerts: Finding, flows: pa.Table) -> Iterator[Finding]:
        """`flows` are the alerts' own, with their names and the baseline's features."""
        members: defaultdict[_Contact, list[int]] = defaultdict(list)
        for contact, places in self._grouped(alerts, flows):
            members[contact] += places
        for contact in list(members):
            self._judge(contact)
            if contact.incident and contact.incident is not contact:
                contact.incident.last = max(contact.incident.last, contact.last)
                members[contact.incident] += members.pop(contact)
        for contact, places in members.items():
            own = alerts.take(np.sort(places))
            yield replace(own, detector=BASELINE, policy=BASELINE.policy, assessment=_assessment(contact))

    def _grouped(self, alerts: Finding, flows: pa.Table) -> Iterator[tuple[_Contact, list[int]]]:
        """Add the alerts to their contacts, in order of time."""
        records = alerts.flows
        flags = {name: flows[name].to_numpy() == 1 for name in FLAGS if name in flows.column_names}
        names, services, software = (
            flows[name].to_pylist() if name in flows.column_names else [None] * len(flows)
            for name in ("name", "service", "client_software")
        )
        inbound, nothing = ~has(records, FlowFlag.FROM_HOME), np.zeros(len(flows), bool)
        is_new = np.any([flags.get(name, nothing) for name in _NEW_TO_HOST], axis=0)
        is_new &= ~(inbound | has(records, FlowFlag.TO_MANY | FlowFlag.REPLY))
        groups = defaultdict(list)
        columns = (records["start"] // SLOT_SECONDS, np.where(inbound, records["dst"], records["src"]), records["dst"])
        for place, (slot, host, server) in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
            far_end = public_domain(names[place] or "") or self._addresses.text(server) if is_new[place] else None
            groups[int(slot), host, far_end, bool(inbound[place])].append(place)
        for (slot, number, far_end, is_inbound), places in sorted(groups.items(), key=lambda group: group[0][0]):
            own, host = records.take(places), self._addresses.text(number)
            name, first, last = (host, far_end, is_inbound), float(own["start"].min()), float(own["end"].max())
            contact = self._contacts.get(name, first) or _Contact(f"{name} {first}", *name, first, last)
            contact.first, contact.last = min(contact.first, first), max(contact.last, last)
            self._contacts.put(name, contact.last, contact)
            contact.flows += len(places)
            contact.score = max(contact.score, float(alerts.scores[places].max()))
            contact.sent += float(own["src_bytes"].sum())
            contact.received += float(own["dst_bytes"].sum())
            contact.answered |= not has(own, FlowFlag.FAILED).all()
            contact.flags.update(flag for flag, raised in flags.items() if raised[places].any())
            if len(contact.slots) < DAY / SLOT_SECONDS:
                contact.slots.add(slot)
            for place, port in zip(places, own["port"].tolist(), strict=True):
                if flags.get("new_service_for_host", nothing)[place]:
                    tally(contact.services, _service(services[place], port, int(records["protocol"][place])))
                if flags.get("new_software_for_host", nothing)[place]:
                    tally(contact.software, software[place])
            if far_end:
                hosts = self._hosts_of.put(far_end, contact.last, self._hosts_of.get(far_end, first) or set())
                hosts.update([host] * (len(hosts) < SHARED_HOSTS))
            yield contact, places

    def _judge(self, contact: _Contact) -> None:
        """A host's contacts that become incidents within an hour of one another share the first one's."""
        contact.signs = _signs(contact, self._other_leads.get(contact.host, 0) or {})
        is_shared = len(self._hosts_of.get(contact.far_end, contact.last) or ()) >= SHARED_HOSTS
        if contact.incident or is_shared or not contact.is_strong:
            return
        latest = self._incidents.get(contact.host, contact.first)
        contact.incident = latest if latest and latest.first <= contact.last + NEAR_SECONDS else contact
        self._incidents.put(contact.host, contact.first, contact.incident)
        if contact.incident is not contact:
            contact.incident.joined.append(str(contact.far_end))


def _signs(contact: _Contact, other_leads: dict[tuple[str, str], Assessment]) -> dict[str, float]:
    flags, signs = contact.flags, {}
    if "new_unpopular_destination" in flags:
        signs["Unpopular, and new to the site"] = 1.0
    elif "new_inside_peer" in flags:
        signs["An inside peer that is new to the host"] = 1.0
    if "no_name" in flags:
        signs["No name"] = 1.0
    if "new_service_for_site" in flags:
        signs["A service that is new to the site"] = 1.0
    if "new_software_for_site" in flags:
        signs["Client software that is new to the site"] = 1.0
    if "new_hour_for_host" in flags:
        signs["An hour at which the host is usually silent"] = 0.5
    if contact.sent >= max(UPLOAD_BYTES, UPLOAD_RATIO * contact.received):
        signs["An upload"] = 1.0
    if len(contact.slots) >= LASTING_SLOTS:
        signs["It lasts"] = 1.0
    for (family, _), lead in other_leads.items():
        is_near = max(lead.first_seen - contact.last, contact.first - lead.last_seen) <= NEAR_SECONDS
        if is_near and contact.far_end in (*lead.targets, *map(public_domain, lead.domains)):
            signs[f"A lead of {family}"] = 1.0
    return signs


def _service(content: str | None, port: int, protocol: int) -> str:
    where = _PROTOCOLS.get(protocol, f"IP protocol {protocol}") + (f" port {port}" if port >= 0 else "")
    return f"{content} on {where}" if content and content != "unknown" else where


def _assessment(contact: _Contact) -> Assessment:
    sources, targets = ([], [contact.host]) if contact.inbound else ([contact.host], [])
    return Assessment(
        contact.key,
        "medium" if contact.incident else LEAD,
        contact.score,
        _title(contact),
        " ".join(_evidence(contact)),
        sources,
        targets,
        contact.first,
        contact.last,
        parts=contact.signs if contact.far_end else {},
    )


def _title(contact: _Contact) -> str:
    host, flags = contact.host, contact.flags
    if not contact.far_end:
        return f"Unusual traffic {'from outside to' if contact.inbound else 'from'} {host}"
    far_end = contact.far_end + (f" and {len(contact.joined):,} more" if contact.joined else "")
    if "new_destination_for_site" in flags:
        return f"First contact with {far_end} by any host, from {host}"
    if flags & {"new_destination_for_host", "new_inside_peer"}:
        return f"First contact with {far_end} by {host}"
    if contact.services:
        return f"First use of {next(iter(contact.services))} by {host}, with {far_end}"
    return f"New client software on {host}, with {far_end}"


def _evidence(contact: _Contact) -> Iterator[str]:
    flags, seconds = contact.flags, contact.last - contact.first
    span = f" over {duration(seconds)}" if contact.flows > 1 and seconds >= 1 else ""
    yield f"{count(contact.flows, 'flow')}{span} {'is' if contact.flows == 1 else 'are'} unlike the site's baseline."
    if contact.far_end:
        if "new_destination_for_site" in flags:
            fame = ", and it is not a popular destination" if "new_unpopular_destination" in flags else ""
            yield f"No host used {contact.far_end} in the baseline{fame}."
        elif flags & {"new_destination_for_host", "new_inside_peer"}:
            yield f"This host did not use {contact.far_end} in the baseline."
        if "no_name" in flags:
            yield "Nothing gave the server a name."
        for kind, values in (("service", contact.services), ("software", contact.software)):
            if values:
                whom = "the site" if f"new_{kind}_for_site" in flags else "this host"
                yield f"Its {kind.replace('software', 'client software')} is new to {whom}: {listed(values)}."
        if "An upload" in contact.signs:
            yield f"It sent {contact.sent / 1e6:,.1f} MB."
    if "new_hour_for_host" in flags:
        yield "The host is usually silent at that hour."
    if contact.joined:
        yield f"The host also made unusual contact with {listed(contact.joined)}."
