"""Says in words what was new in a contact."""

from collections.abc import Iterator

from ml.detection.baseline_leads.contacts import Contact, Service
from ml.detection.baseline_leads.signs import UPLOAD
from ml.detection.contract import LEAD, Assessment
from ml.detection.event_tracking import listed
from ml.detection.incident_wording import count, duration
from ml.flows.table import ARP, ICMP, ICMPV6, TCP, UDP

_PROTOCOLS = {TCP: "TCP", UDP: "UDP", ICMP: "ICMP", ICMPV6: "ICMPv6", ARP: "ARP"}
_NEW_TO_HOST = {"new_destination_for_host", "new_inside_peer"}


def assessment_of(contact: Contact) -> Assessment:
    """It leaves the other side's addresses and names to its flows."""
    sources, targets = ([], [contact.host]) if contact.inbound else ([contact.host], [])
    return Assessment(
        key=contact.key,
        severity="medium" if contact.incident else LEAD,
        score=contact.score,
        title=_title(contact),
        evidence=" ".join(_evidence(contact)),
        sources=sources,
        targets=targets,
        first_seen=contact.first,
        last_seen=contact.last,
        parts=contact.signs,
    )


def _title(contact: Contact) -> str:
    if not contact.far_end:
        return f"Unusual traffic {'from outside to' if contact.inbound else 'from'} {contact.host}"
    far_end = contact.far_end + (f" and {len(contact.joined):,} more" if contact.joined else "")
    if "new_destination_for_site" in contact.flags:
        return f"First contact with {far_end} by any host, from {contact.host}"
    if contact.flags & _NEW_TO_HOST:
        return f"First contact with {far_end} by {contact.host}"
    if contact.new_services:
        return f"First use of {_service(next(iter(contact.new_services)))} by {contact.host}, with {far_end}"
    return f"New client software on {contact.host}, with {far_end}"


def _evidence(contact: Contact) -> Iterator[str]:
    seconds = contact.last - contact.first
    span = f" over {duration(seconds)}" if contact.flows > 1 and seconds >= 1 else ""
    yield f"{count(contact.flows, 'flow')}{span} {'is' if contact.flows == 1 else 'are'} unlike the site's baseline."
    if contact.far_end:
        yield from _what_was_new(contact)
    if "new_hour_for_host" in contact.flags:
        yield "The host is usually silent at that hour."
    if contact.joined:
        yield f"It also made first contact with {listed(contact.joined)}."


def _what_was_new(contact: Contact) -> Iterator[str]:
    flags = contact.flags
    if "new_destination_for_site" in flags:
        unpopular = ", and it is not a popular destination" * ("new_unpopular_destination" in flags)
        yield f"No host used {contact.far_end} in the baseline{unpopular}."
    elif flags & _NEW_TO_HOST:
        yield f"This host did not use {contact.far_end} in the baseline."
    if "no_name" in flags:
        yield "Nothing gave the server a name."
    for whom, to_site in (("the site", True), ("this host", False)):
        if own := {_service(each): None for each, is_new in contact.new_services.items() if is_new == to_site}:
            yield f"New to {whom}: {listed(own)}."
    if contact.has_unknown_protocol:
        yield "Its protocol is not one that is known."
    if contact.new_software:
        whom = "the site" if "new_software_for_site" in flags else "this host"
        yield f"Its client software is new to {whom}: {listed(contact.new_software)}."
    if UPLOAD in contact.signs:
        yield f"It sent {contact.sent / 1e6:,.1f} MB."


def _service(service: Service) -> str:
    where = _PROTOCOLS.get(service.protocol, f"IP protocol {service.protocol}")
    where += f" port {service.port}" * (service.port >= 0)
    return where if service.content in (None, "unknown", "icmp") else f"{service.content} on {where}"
