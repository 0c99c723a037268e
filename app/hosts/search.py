"""Finding hosts by address, network or name."""

from collections import Counter

import numpy as np
import sqlalchemy as sa
from flask import abort

from app.hosts.inventory import canonical_address, incidents_with
from app.hosts.profile import addresses_in_flows
from app.store import networks, search_index
from app.store.database import db
from app.store.tables import Host, Incident, IncidentHost
from app.triage.search import Search
from ml.flows.packed_addresses import pack_all, packed


def find_hosts(text: str) -> list[str]:
    """The addresses, in order, among hosts that are named, are in an incident, or are in the newest stored flows."""
    text = canonical_address(text.strip())
    try:
        network = networks.as_network(text)
    except ValueError:
        named = (
            sa.select(Host.address).where(Host.name.icontains(text, autoescape=True)).order_by(sa.func.lower(Host.name))
        )
        return list(db.session.scalars(named)) or [text] * is_known(text)
    if "/" not in network:
        return [network] * is_known(network)
    listed = sa.select(IncidentHost.address).where(IncidentHost.packed.between(*networks.bounds(network)))
    known = list({*db.session.scalars(listed.union(sa.select(Host.address))), *addresses_in_flows()})
    inside = np.flatnonzero(networks.inside(pack_all(known), network))
    return sorted(filter(packed, (known[at] for at in inside)), key=lambda address: packed(address) or b"")


def is_known(address: str) -> bool:
    in_incident = sa.select(Incident.id).where(incidents_with(address)).limit(1)
    return bool(db.session.get(Host, address) or db.session.scalar(in_incident) or address in addresses_in_flows())


def address_or_404(text: str) -> str:
    """Any IP address has a page, so that it can be named before it is seen. Other text must have been seen."""
    address = canonical_address(text)
    return address if packed(address) or is_known(address) else abort(404, "Flowglass knows no such host.")


def busiest_hosts(search: Search, side: str, most: int) -> dict[str, int]:
    """Of the main sources or targets of incidents, those with the most, and how many a search for each finds."""
    host, main = IncidentHost.address, Incident.top_source if side == "source" else Incident.top_target
    # Starting from the incidents spares reading a host's leads, of which there may be a million.
    chosen = IncidentHost.incident_id.in_(sa.select(Incident.id).where(*search.conditions()).correlate(None))
    query = sa.select(host).join(Incident).where(chosen, IncidentHost.side == side, IncidentHost.packed.is_not(None))
    # A flood's forged sources would otherwise fill the list.
    ranked = query.group_by(host).having(sa.func.count().filter(host == main) > 0)
    ranked = ranked.order_by(sa.func.count().desc(), sa.func.sum(IncidentHost.flows).desc(), host).limit(most)
    # An incident lists only its busiest hosts, while a search finds it by any of them.
    addresses, counts = db.session.scalars(ranked).all(), Counter[str]()
    counted = sa.select(sa.func.count(Incident.id)).where(*search.conditions())
    for address, touching in zip(addresses, search_index.each_touches(addresses, side), strict=True):
        counts[address] = db.session.scalar(counted.where(touching)) or 0
    return dict(counts.most_common())
