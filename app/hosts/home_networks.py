"""Reading and changing the list of the site's own networks."""

from collections.abc import Callable

from flask import g
from pydantic import BaseModel, Field

from app.store import site
from app.store.database import db, take_lock
from app.store.networks import Network
from app.web import concurrent_edits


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
