"""Which way an incident points, by the site's home networks."""

from ipaddress import ip_address

from flask import g

from app.store import site
from app.store.tables import Incident
from ml.detection.techniques import DISCOVERY, SCANNING, TECHNIQUES, Technique

_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


def is_home(address: str | None) -> bool:
    try:
        parsed = ip_address(address or "")
    except ValueError:
        return False
    if "home_networks" not in g:
        g.home_networks = site.behaviour_settings().home_networks
    return parsed.is_loopback or parsed.is_link_local or any(parsed in network for network in g.home_networks)


def technique_of(incident: Incident) -> Technique | None:
    """A scan from a home address is discovery, and one from outside is reconnaissance."""
    technique = TECHNIQUES.get(incident.technique or "")
    return DISCOVERY if technique is SCANNING and is_home(incident.top_source) else technique


def direction(incident: Incident) -> str | None:
    """inbound, outbound, internal or external, by its busiest source and target."""
    if not (incident.top_source and incident.top_target):
        return None
    return _DIRECTIONS[is_home(incident.top_source), is_home(incident.top_target)]
