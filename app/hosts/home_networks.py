"""Reading and changing the list of the site's own networks."""

from collections.abc import Callable

import sqlalchemy as sa
from flask import g
from pydantic import BaseModel, Field

from app.store import site
from app.store.daily_budget import admit
from app.store.database import db, take_lock
from app.store.detection_coverage import infers_home
from app.store.networks import Network
from app.store.priority import prioritise
from app.web import concurrent_edits


class HomeNetworks(BaseModel):
    networks: list[Network] = Field(
        default=[],
        max_length=1_000,
        title="Home networks",
        description="The site's own addresses. They give each incident its direction at once. From the next scoring "
        "on, a scan or password guessing from inside is more severe, and beacons are sought from these hosts. "
        "Until this list is changed or confirmed, more are inferred from the traffic.",
    )


def home_networks() -> HomeNetworks:
    return HomeNetworks(networks=[str(network) for network in site.behaviour_settings().home_networks])


def confirm_home_networks(networks: list[str], user: str) -> None:
    """Add inferred networks, or none of them, and so end inference."""
    take_lock("behaviours")
    current = home_networks().networks
    added = [network for network in networks if network not in current]
    if infers_home():
        site.set_preference("behaviours", site.preference("behaviours", {}) | {"home_networks": current + added})
        site.audit(user, "confirmed the home networks", ", ".join(current + added))
        _reorder_queue()
    elif added:
        raise concurrent_edits.StaleError("Someone has set the home networks since. Change them under Hosts.")
    db.session.commit()


def set_home_networks(edit: Callable[[HomeNetworks], HomeNetworks], user: str) -> None:
    """Change them by an edit of what is stored now. They share one stored value with the behaviours' settings."""
    take_lock("behaviours")
    before = home_networks()
    after = edit(before)
    if differences := concurrent_edits.described(before, after):
        site.set_preference("behaviours", (site.preference("behaviours") or {}) | {"home_networks": after.networks})
        site.audit(user, "set the home networks", differences)
        _reorder_queue()
    db.session.commit()
    g.pop("home_tests", None)


def _reorder_queue() -> None:
    prioritise(sa.true())
    admit(sa.true())
