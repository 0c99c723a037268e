"""Which addresses are the site's own, and so which way an incident points."""

from collections.abc import Callable
from ipaddress import ip_address

from flask import g
from pydantic import BaseModel, Field

from app.store import site
from app.store.database import db, take_lock
from app.store.networks import Network
from app.store.tables import Incident
from app.web import concurrent_edits
from ml.detection.techniques import DISCOVERY, SCANNING, TECHNIQUES, Technique

_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


class HomeNetworks(BaseModel):
    networks: list[Network] = Field(
        default=[],
        max_length=1_000,
        title="Home networks",
        description="The site's own addresses. They give each incident its direction at once. From the next scoring "
        "on, a scan or password guessing from inside is more severe, and beacons are sought from these hosts.",
    )


def home_networks() -> HomeNetworks:
    return HomeNetworks(networks=[str(network) for network in site.behaviour_settings().home_networks])


def set_home_networks(edit: Callable[[HomeNetworks], HomeNetworks], user: str) -> None:
    """Change them by an edit of what is stored now. They share one stored value with the behaviours' settings."""
    take_lock("behaviours")
    before = home_networks()
    after = edit(before)
    if differences := concurrent_edits.described(before, after):
        site.set_preference("behaviours", (site.preference("behaviours") or {}) | {"home_networks": after.networks})
        site.audit(user, "set the home networks", differences)
    db.session.commit()
    g.pop("home_networks", None)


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
