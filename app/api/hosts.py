from collections.abc import Callable
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field

from app.accounts.access import ADMIN, ANALYST, VIEWER, who
from app.api.routing import Routes
from app.api.schemas import ApiSchema, Page, Paging
from app.hosts import home_networks, inventory
from app.hosts.profile import HostProfile, profile_of
from app.hosts.search import address_or_404, find_hosts
from app.store import tables
from app.web.forms import Options

routes = Routes("Hosts")


class ApiHost(ApiSchema):
    address: str
    name: str
    criticality: str


class HostTraffic(ApiSchema):
    traffic: HostProfile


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


def _sent(body: Options) -> Callable[[Options], Options]:
    return lambda current: current.model_copy(update=body.model_dump(exclude_unset=True))
