"""Finding incidents by any of their flows' addresses, ports and Community IDs, without a SQL row for each flow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.store import networks
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Incident, IncidentHost, IncidentTerms, Run
from ml.correlation.incidents import MOST_HOSTS
from ml.flows.packed_addresses import pack_all, packed

FLOWS_AT_ONCE = 500_000
MOST_LIVE_FLOWS = 500_000
"""A live incident's later flows add no terms, so that an endless flood cannot fill the database."""
# Twelve characters of the digest are enough to tell apart all the flows that can be stored.
_DIGEST = slice(2, 14)
_MOST_LISTED = 20_000
_SIDES = {
    "source": (IncidentTerms.sources, Incident.source_count),
    "target": (IncidentTerms.targets, Incident.target_count),
}


def add_terms(run: Run, members: Mapping[int, np.ndarray], crowds: Set[int]) -> None:
    """Index some rows of each incident. Addresses are indexed only for `crowds`, which may not list every host."""
    if not members:
        return
    rows = np.concatenate(list(members.values()))
    owners = np.repeat(list(members), [len(each) for each in members.values()])
    order = np.argsort(rows, kind="stable")
    for start in range(0, len(rows), FLOWS_AT_ONCE):
        piece = order[start : start + FLOWS_AT_ONCE]
        flows = flows_at(run, rows[piece], ["dst_port", "community_id", "src_ip", "dst_ip"])
        # Retention may have removed some of the rows.
        kept = owners[piece][np.searchsorted(rows[piece], flows["row"].to_numpy())]
        if flows.num_rows:
            db.session.execute(sa.insert(IncidentTerms), list(_terms(flows, kept, crowds)))


def has_port(port: int) -> sa.ColumnElement[bool]:
    return Incident.id.in_(sa.select(IncidentTerms.incident_id).where(IncidentTerms.ports.contains(f",{port},")))


def has_community_id(community_id: str) -> sa.ColumnElement[bool]:
    found = IncidentTerms.community_ids.contains(community_id[_DIGEST], autoescape=True)
    return Incident.id.in_(db.session.scalars(sa.select(IncidentTerms.incident_id).where(found).distinct()).all())


def touches(network: str, side: str | None = None, *, with_leads: bool = True) -> sa.ColumnElement[bool]:
    """Matches where any of an incident's hosts, or of those on one side, lies in a network."""
    sides = [side] if side else list(_SIDES)
    listed = sa.select(IncidentHost.incident_id).where(
        IncidentHost.packed.between(*networks.bounds(network)), IncidentHost.side.in_(sides)
    )
    unlisted = {owner for each in sides for owner, hosts in _crowds(each) if networks.inside(hosts, network).any()}
    found: sa.ColumnElement[bool] = Incident.id.in_(listed)
    # A wide network may hold a million leads, and it is then quicker to look up each incident's hosts.
    if not with_leads and db.session.scalar(listed.offset(_MOST_LISTED).limit(1)):
        found = listed.where(IncidentHost.incident_id == Incident.id).correlate(Incident).exists()
    return found | Incident.id.in_(unlisted) if unlisted else found


def each_touches(addresses: Sequence[str], side: str) -> Iterator[sa.ColumnElement[bool]]:
    """What `touches` gives for each address, with the crowds read only once."""
    crowds = _crowds(side) if addresses else []
    for address in addresses:
        listed = sa.select(IncidentHost.incident_id).filter_by(packed=packed(address), side=side)
        unlisted = [owner for owner, hosts in crowds if networks.inside(hosts, address).any()]
        yield Incident.id.in_(listed) | Incident.id.in_(unlisted) if unlisted else Incident.id.in_(listed)


def has_any_host(addresses: Sequence[str]) -> sa.ColumnElement[bool]:
    listed = sa.select(IncidentHost.incident_id).where(IncidentHost.address.in_(addresses))
    wanted = np.frombuffer(pack_all(filter(packed, addresses)), "S16")
    crowds = (crowd for side in _SIDES for crowd in _crowds(side))
    unlisted = {owner for owner, hosts in crowds if np.isin(np.frombuffer(hosts, "S16"), wanted).any()}
    return Incident.id.in_(listed) | Incident.id.in_(unlisted)


def lies_within(network: str, side: str, among: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """For the incidents `among`, holds where there are hosts on a side, and all of them lie in a network."""
    outside = sa.exists().where(
        IncidentHost.incident_id == Incident.id,
        IncidentHost.side == side,
        IncidentHost.packed.is_(None) | ~IncidentHost.packed.between(*networks.bounds(network)),
    )
    strays = {owner for owner, hosts in _crowds(side, among, ~outside) if not networks.inside(hosts, network).all()}
    return (_SIDES[side][1] > 0) & ~outside & Incident.id.not_in(strays)


def _crowds(side: str, *conditions: sa.ColumnElement[bool]) -> list[tuple[int, bytes]]:
    """Each incident that may not list all its hosts on a side, and those hosts. A live one has many rows."""
    (hosts, count), owner, parts = _SIDES[side], IncidentTerms.incident_id, defaultdict(list)
    crowded = sa.select(Incident.id).where(count > MOST_HOSTS, *conditions)
    for incident_id, part in db.session.execute(sa.select(owner, hosts).where(owner.in_(crowded))):
        parts[incident_id].append(part)
    return [(incident_id, b"".join(own)) for incident_id, own in parts.items()]


def _terms(flows: pa.Table, owners: np.ndarray, crowds: Set[int]) -> Iterator[dict[str, Any]]:
    def texts(name: str) -> pa.ChunkedArray | pa.Array:
        return flows[name].cast(pa.string()) if name in flows.column_names else pa.nulls(len(flows), pa.string())

    crowded = np.isin(owners, list(crowds))
    columns = {
        "ports": texts("dst_port"),
        "ids": pc.utf8_slice_codeunits(texts("community_id"), _DIGEST.start, _DIGEST.stop),
        "sources": pc.if_else(crowded, texts("src_ip"), None),
        "targets": pc.if_else(crowded, texts("dst_ip"), None),
    }
    found = pa.table({"owner": owners, **columns}).group_by("owner").aggregate([(name, "distinct") for name in columns])
    lists = (
        found["owner"],
        pc.binary_join(found["ports_distinct"], ","),
        pc.binary_join(found["ids_distinct"], ""),
        found["sources_distinct"],
        found["targets_distinct"],
    )
    for owner, ports, ids, sources, targets in zip(*(each.to_pylist() for each in lists), strict=True):
        yield {
            "incident_id": owner,
            "ports": f",{ports},",
            "community_ids": ids,
            "sources": pack_all(sources),
            "targets": pack_all(targets),
        }
