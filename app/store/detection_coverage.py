"""What scoring learned about a source: the detectors that cannot work on it, and its home networks."""

from collections.abc import Callable, Iterable
from ipaddress import ip_network

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.store import site
from app.store.database import db
from app.store.tables import Run, Sensor
from ml.flows.addresses import AddressCodec


class Visibility(BaseModel):
    blind_spots: dict[str, str] = Field({}, description="For each family that cannot be detected on it, the reason.")
    partial_blind_spots: list[str] = Field([], description="What the other detectors will still miss.")
    inferred_home: dict[str, str] = Field(
        {}, description="The networks taken for the site's own, with reasons. Empty once home networks have been set."
    )


def visibility_of(source: Run | Sensor) -> Visibility:
    if isinstance(source, Run) and source.sensor_id:
        source = db.session.get_one(Sensor, source.sensor_id)
    return Visibility.model_validate(source.visibility | ({} if infers_home() else {"inferred_home": {}}))


def home_test(inferred: Iterable[str]) -> Callable[[str], bool]:
    """Whether an address is in the site's home networks, or in these inferred ones."""
    return AddressCodec([*site.behaviour_settings().home_networks, *map(ip_network, inferred)]).is_home


def infers_home() -> bool:
    return "home_networks" not in site.preference("behaviours", {})


def inferred_home() -> dict[str, tuple[str, Run | Sensor]]:
    """Each network that a sensor or a dataset's latest scoring inferred, with the reason and that source."""
    if not infers_home():
        return {}
    latest = sa.select(sa.func.max(Run.id)).where(Run.kind == "scoring", Run.dataset_id.is_not(None), ~Run.synthetic)
    runs = db.session.scalars(sa.select(Run).where(Run.id.in_(latest.group_by(Run.dataset_id))).order_by(Run.id))
    sources: list[Run | Sensor] = [*runs, *site.all_sensors()]
    return {
        network: (reason, source)
        for source in sources
        for network, reason in source.visibility.get("inferred_home", {}).items()
    }
