"""Which way an incident points, by the site's home networks."""

from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from flask import g

from app.store import site
from app.store.database import db
from app.store.detection_coverage import inferred_home, visibility_of
from app.store.tables import Incident, Run
from ml.detection.techniques import DISCOVERY, SCANNING, TECHNIQUES, Technique

_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


def is_home(address: str | None, run_id: int | None = None) -> bool:
    """With a run, only the networks inferred from its own source count, since a dataset may be another site's."""
    try:
        parsed = ip_address(address or "")
    except ValueError:
        return False
    return parsed.is_loopback or parsed.is_link_local or any(parsed in network for network in _home_networks(run_id))


def _home_networks(run_id: int | None) -> list[IPv4Network | IPv6Network]:
    known = g.setdefault("home_networks", {})
    if run_id not in known:
        run = db.session.get(Run, run_id) if run_id else None
        inferred = visibility_of(run).inferred_home if run else inferred_home()
        known[run_id] = [*site.behaviour_settings().home_networks, *map(ip_network, inferred)]
    return known[run_id]


def technique_of(incident: Incident) -> Technique | None:
    """A scan from a home address is discovery, and one from outside is reconnaissance."""
    technique = TECHNIQUES.get(incident.technique or "")
    return DISCOVERY if technique is SCANNING and is_home(incident.top_source, incident.run_id) else technique


def direction(incident: Incident) -> str | None:
    """inbound, outbound, internal or external, by its busiest source and target."""
    if not (incident.top_source and incident.top_target):
        return None
    return _DIRECTIONS[is_home(incident.top_source, incident.run_id), is_home(incident.top_target, incident.run_id)]
