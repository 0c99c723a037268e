from collections.abc import Callable
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field

from app.accounts.access import ADMIN, ANALYST, VIEWER, who
from app.api.routing import Bytes, Routes
from app.api.schemas import ApiSchema, Page, Paging
from app.hosts import geoip, home_networks, inventory
from app.hosts.profile import HostProfile, profile_of
from app.hosts.search import address_or_404, find_hosts
from app.store import tables
from app.store.detection_coverage import inferred_home
from app.web import forms
from app.web.forms import Options

routes = Routes("Hosts")


class ApiHost(ApiSchema):
    address: str
    name: str
    criticality: str


class HostTraffic(ApiSchema):
    traffic: HostProfile


class InferredNetwork(ApiSchema):
    network: str
    reason: str
    source: str = Field(description="The name of the dataset or sensor.")


class ByKind(BaseModel):
    kind: str = Field(max_length=100)


class ByAddress(BaseModel):
    address: Annotated[str, Field(max_length=inventory.LONGEST_ADDRESS), AfterValidator(inventory.canonical_address)]


class HostSearch(Paging):
    find: str | None = Field(
        None,
        min_length=1,
        max_length=inventory.LONGEST_ADDRESS,
        description="An address, a network, or part of a name.",
    )


@routes.get("/hosts", VIEWER, Page[ApiHost])
def list_hosts(query: HostSearch) -> Any:
    """The hosts that have been named or rated or, with `find`, any known hosts that match."""
    if query.find is None:
        return query.of(sa.select(tables.Host).order_by(tables.Host.address))
    found = find_hosts(query.find)
    return query.holding(list(map(inventory.host_at, found[query.span])), len(found))


@routes.get("/hosts/<address>", VIEWER, ApiHost)
def get_host(path: ByAddress) -> Any:
    """Any address's name and criticality. Its incidents are at /incidents?address=."""
    return inventory.host_at(address_or_404(path.address))


@routes.put("/hosts/<address>", ANALYST, ApiHost)
def describe_host(path: ByAddress, body: inventory.HostOptions) -> Any:
    """Name and rate a host. A field that is left out stays as it is. Its incidents' severity follows at once."""
    return inventory.describe_host(address_or_404(path.address), _sent(body), who())


@routes.get("/hosts/<address>/traffic", VIEWER, HostTraffic)
def get_traffic(path: ByAddress) -> Any:
    """A host's role, peers, services and timeline, from its stored flows."""
    return {"traffic": profile_of(address_or_404(path.address))}


@routes.get("/home-networks", VIEWER, home_networks.HomeNetworks)
def get_home_networks() -> Any:
    """The site's own addresses."""
    return home_networks.home_networks()


@routes.put("/home-networks", ADMIN, home_networks.HomeNetworks)
def set_home_networks(body: home_networks.HomeNetworks) -> Any:
    """Replace the site's own addresses."""
    home_networks.set_home_networks(_sent(body), who())
    return home_networks.home_networks()


@routes.get("/home-networks/inferred", VIEWER, Page[InferredNetwork])
def list_inferred_networks(query: Paging) -> Any:
    """The networks that count as home until someone sets or confirms the home networks."""
    found = inferred_home().items()
    return query.of([{"network": network, "reason": why, "source": source.name} for network, (why, source) in found])


@routes.post("/home-networks/confirm", ADMIN, home_networks.HomeNetworks)
def confirm_home_networks(body: home_networks.HomeNetworks) -> Any:
    """Add inferred networks, or none, to the site's own. No more are inferred after that."""
    home_networks.confirm_home_networks(body.networks, who())
    return home_networks.home_networks()


@routes.get("/hosts/<address>/ownership", VIEWER, geoip.Ownership)
def get_ownership(path: ByAddress) -> Any:
    """An outside address's network owner and country, as far as the address databases know them."""
    return geoip.ownership_of(path.address) or geoip.Ownership()


@routes.get("/address-databases", VIEWER, Page[geoip.AddressDatabase])
def list_address_databases(query: Paging) -> Any:
    """The MaxMind-format databases in which outside addresses are looked up."""
    return query.of(geoip.address_databases())


@routes.put("/address-databases", ADMIN, geoip.AddressDatabase)
def add_address_database(raw: Bytes) -> Any:
    """Upload a .mmdb file. It replaces any of the same kind."""
    return geoip.add_database(forms.receive, who())


@routes.delete("/address-databases/<kind>", ADMIN)
def remove_address_database(path: ByKind) -> None:
    """Remove an address database."""
    geoip.remove_database(path.kind, who())


def _sent(body: Options) -> Callable[[Options], Options]:
    return lambda current: current.model_copy(update=body.model_dump(exclude_unset=True))
