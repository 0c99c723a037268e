"""The signs that make a baseline's lead an incident: it is strong, it lasts, or other leads join it."""

from collections.abc import Set

from ml.detection.baseline_leads.contacts import Contact
from ml.detection.contract import Assessment
from ml.detection.domain_names import public_domain
from ml.flows.table import TCP

INCIDENT_POINTS = 3
LASTING_SLOTS = (6, 24)
"""A point for each of these numbers of slots of time that hold an alert."""
UPLOAD_BYTES, UPLOAD_RATIO = 1_000_000, 4
RETRIES = 3
NEAR_SECONDS = 3600.0
UPLOAD = "An upload"
_ADMINISTRATION = {"rdp", "rpc", "smb", "ssh", "vnc", "shell", 22, 23, 135, 445, 3389, 5900, 5985, 5986}
"""By content, and by port."""
OtherLeads = dict[tuple[str, str], Assessment]
"""A host's, by family and key."""


def signs_of(contact: Contact, other_leads: OtherLeads, widespread: Set[object]) -> dict[str, float]:
    """Each sign with its points. New software and services that are `widespread` have many other far ends too."""
    flags = contact.flags
    is_unpopular = "new_unpopular_destination" in flags
    is_peer = "new_inside_peer" in flags and not is_unpopular
    # Calls and games use any UDP port, and a baseline of a quiet night may hold no browsing.
    services = [it for it, to_site in contact.new_services.items() if to_site and it.protocol == TCP]
    services = [it for it in services if is_peer or not (it.is_web or it in widespread)]
    is_upload = contact.sent >= max(UPLOAD_BYTES, UPLOAD_RATIO * contact.received)
    signs = {
        "Unpopular, and new to the site": is_unpopular,
        "An inside peer that is new to the host": is_peer,
        # Nearly every nameless server is unpopular too.
        "No name": "no_name" in flags and 0.5,
        "A TCP service that is new to the site": bool(services),
        "An unknown protocol": contact.has_unknown_protocol,
        "Remote administration": is_peer and any(_ADMINISTRATION & {it.content, it.port} for it in services),
        "Client software that is new to the site": (
            "new_software_for_site" in flags and not contact.new_software.keys() <= widespread
        ),
        UPLOAD: is_upload,
        "Plain HTTP that sends more than it receives": (
            "http" in contact.contents and contact.sent > contact.received > 0 and not is_upload
        ),
        "An hour at which the host is usually silent": "new_hour_for_host" in flags and 0.5,
        "It lasts": sum(len(contact.slots) >= least for least in LASTING_SLOTS),
    }
    return {sign: float(points) for sign, points in (signs | _joined_by(contact, other_leads)).items() if points}


def _joined_by(contact: Contact, other_leads: OtherLeads) -> dict[str, float]:
    """It gives little, since other detectors also count a rare or nameless far end."""
    sign = {}
    for (family, _), lead in other_leads.items():
        is_near = max(lead.first_seen - contact.last, contact.first - lead.last_seen) <= NEAR_SECONDS
        if is_near and contact.far_end in (*lead.targets, *map(public_domain, lead.domains)):
            return {f"A lead of {family} with the same far end": 1}
        if abs(lead.first_seen - contact.first) <= NEAR_SECONDS:
            sign = {f"A lead of {family} began on the host with it": 0.5}
    return sign


def is_strong(contact: Contact) -> bool:
    """A lone packet without an answer is not, since hosts reply like that to the internet's probes."""
    is_first = not contact.flags.isdisjoint(("new_unpopular_destination", "new_inside_peer"))
    is_meant = contact.answered or contact.flows >= RETRIES
    return is_first and is_meant and sum(contact.signs.values()) >= INCIDENT_POINTS
