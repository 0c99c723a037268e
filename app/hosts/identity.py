"""Which machine had an address at which time, and who used it, from DHCP, ARP, NetBIOS, Kerberos and NTLM."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.search.events import EventSearch
from app.search.results import collect
from app.search.terms import where
from app.store.database import db
from app.store.events import event_file_query
from app.store.tables import EventFile, Incident, Run
from ml.events.table import FAILURE, SUCCESS

MOST_HOSTS = 10
"""Of each side of an incident."""
MOST_SIGHTINGS = 100
CONFLICT = timedelta(minutes=10)
"""An ARP claim does not take an address from a machine that claims it again this soon."""
LOOK_AHEAD = timedelta(days=1)
"""A machine may first give its name after an incident, as when it renews its lease."""
MOST_EVENTS_AHEAD = 1_000_000
_COLUMNS = ("run_id", "kind", "src_ip", "address", "mac", "name", "account", "operation", "outcome", "detail")
_GROUP_NAMES = re.compile(r"workgroup|mshome|.*__msbrowse__.*")

Event = dict[str, Any]


@dataclass
class Sighting:
    value: str
    first: datetime
    last: datetime
    seen_in: list[str]
    """The protocols."""


@dataclass
class AddressHolder:
    """One machine's time at an address, as one sensor or dataset saw it."""

    address: str
    run_id: int
    since: datetime
    last_seen: datetime
    until: datetime | None = None
    """When it released the address, or another machine took it."""
    leased: bool = False
    """Whether its time began with a lease."""
    macs: list[Sighting] = field(default_factory=list)
    """Any after the first claimed the address while this machine still had it."""
    names: list[Sighting] = field(default_factory=list)
    accounts: list[Sighting] = field(default_factory=list)


@dataclass
class HostIdentity:
    holders: list[AddressHolder]
    reached: datetime | None
    """About how far back the events were read, if not all were."""


class _ClaimSearch(EventSearch):
    """The events that say who is at some addresses."""

    addresses: list[str]

    @property
    def columns(self) -> set[str]:
        return super().columns | {"kind", "src_ip", "address", "operation"}

    def holds(self, batch: pa.Table) -> np.ndarray:
        def among(column: str, *values: str) -> np.ndarray:
            return where(batch[column], lambda texts: pc.is_in(texts, pa.array(values, pa.string())))

        telling = among("kind", "kerberos", "ntlm") | among("operation", "registration", "netbios")
        own = among("address", *self.addresses) | (telling & among("src_ip", *self.addresses))
        return own & super().holds(batch)


def identity_of(addresses: Sequence[str], source: str | None = None, until: datetime | None = None) -> HostIdentity:
    """Sources are kept apart, since two networks may use one private address."""
    found = collect(_ClaimSearch.model_construct(addresses=addresses, source=source, until=until), _COLUMNS)
    runs = (db.session.get(Run, run_id) for run_id in pc.unique(found.rows["run_id"]).to_pylist())
    sources = {run.id: (run.sensor_id, None if run.sensor_id else run.id) for run in runs if run}
    claims = defaultdict(list)
    for event in found.rows.to_pylist():
        claims[event["address"] or event["src_ip"], sources.get(event["run_id"])].append(event)
    holders = [holder for (address, _), events in claims.items() for holder in _holders(address, events)]
    return HostIdentity(sorted(holders, key=lambda holder: holder.since), found.reached)


def identity_during(incident: Incident) -> HostIdentity:
    """Who had the incident's main addresses while it lasted, with the accounts that they had used by its end."""
    first, last = incident.first_seen, incident.last_seen
    sides = ([host.address for host in incident.hosts if host.side == side] for side in ("source", "target"))
    addresses = list(dict.fromkeys(address for side in sides for address in side[:MOST_HOSTS]))
    if not (first and last and addresses):
        return HostIdentity([], None)
    identity = identity_of(addresses, f"run-{incident.run_id}", _look_ahead(incident.run, last))
    earliest = {holder.address: holder for holder in reversed(identity.holders)}
    during = []
    for holder in identity.holders:
        # Nothing shows that the first machine to be seen had only just arrived, unless it came with a lease.
        arrived = holder.since <= last or (holder is earliest[holder.address] and not holder.leased)
        if arrived and not (holder.until and holder.until <= first):
            holder.accounts = [account for account in holder.accounts if account.first <= last]
            during.append(holder)
    return HostIdentity(sorted(during, key=lambda holder: addresses.index(holder.address)), identity.reached)


def _look_ahead(run: Run, last: datetime) -> datetime:
    """Events are read from the latest, so on a busy sensor a whole day's would leave no time for the incident's own."""
    query, events = event_file_query(run, since=last, until=last + LOOK_AHEAD).order_by(None), 0
    sizes = query.with_only_columns(EventFile.first_time, EventFile.events).order_by(EventFile.first_time)
    for first, count in db.session.execute(sizes).all():
        if first > last and events > MOST_EVENTS_AHEAD:
            return first
        events += count
    return last + LOOK_AHEAD


def _holders(address: str, events: list[Event]) -> list[AddressHolder]:
    holders: list[AddressHolder] = []
    claimed = defaultdict(list)
    for event in events:
        claimed[event["mac"]].append(event["time"])
    for event in events:
        if not (claims := list(_claims(event))):
            continue
        time, holder = event["time"], holders[-1] if holders else None
        if holder is None or holder.until or _is_newcomer(holder, event, claimed):
            if holder:
                holder.until = holder.until or time
            holders.append(holder := AddressHolder(address, event["run_id"], time, time, leased=_is_lease(event)))
        holder.last_seen = time
        for what, value in claims:
            _note(getattr(holder, what), value, time, _protocol(event))
        if event["kind"] == "dhcp" and event["operation"] == "release" and event["mac"] == holder.macs[0].value:
            holder.until = time
    for holder in holders:
        _drop_group_names(holder)
    return holders


def _is_lease(event: Event) -> bool:
    return bool(event["kind"] == "dhcp" and event["operation"] == "lease")


def _is_newcomer(holder: AddressHolder, event: Event, claimed: dict[str, list[datetime]]) -> bool:
    if not holder.macs:
        # A lease under a name that the address already had is a renewal.
        return _is_lease(event) and _short(event["name"] or "") not in {_short(name.value) for name in holder.names}
    if event["mac"] in (None, holder.macs[0].value) or event["operation"] == "release":
        return False
    again = claimed[holder.macs[0].value]
    at = bisect_right(again, event["time"])
    return _is_lease(event) or not (at < len(again) and again[at] - event["time"] <= CONFLICT)


def _claims(event: Event) -> Iterator[tuple[str, str]]:
    """What an event says of its host. A login that failed says nothing: anyone can try any account."""
    if event["mac"]:
        yield "macs", event["mac"]
    if event["name"] and event["outcome"] != FAILURE:
        yield "names", event["name"]
    if event["account"] and event["outcome"] in ((SUCCESS,) if event["kind"] == "kerberos" else (SUCCESS, None)):
        user = _user(event["account"])
        yield ("names", user.removesuffix("$")) if user.endswith("$") else ("accounts", event["account"])


def _note(sightings: list[Sighting], value: str, time: datetime, protocol: str) -> None:
    """One account has several spellings, with the domain's short name or its full one."""
    same = (each for each in sightings if _spelling(each.value) == _spelling(value))
    if known := next(same, None):
        known.value, known.last = max(known.value, value, key=len), time
        known.seen_in += [protocol] * (protocol not in known.seen_in)
    elif len(sightings) < MOST_SIGHTINGS:
        sightings.append(Sighting(value, time, time, [protocol]))


def _drop_group_names(holder: AddressHolder) -> None:
    """A Windows host also registers the name of its workgroup or domain, which it shares with others."""
    domains = {_spelling(account.value)[1] for account in holder.accounts}
    holder.names = [
        name
        for name in holder.names
        if name.seen_in != ["NBNS"] or not (name.value in domains or _GROUP_NAMES.fullmatch(name.value))
    ]


def _protocol(event: Event) -> str:
    return {"dns": "NBNS", "service": "NetBIOS", "kerberos": "Kerberos"}.get(event["kind"], event["kind"].upper())


def _user(account: str) -> str:
    return _spelling(account)[0]


@lru_cache(maxsize=4096)
def _spelling(account: str) -> tuple[str, str]:
    """The user and the domain's short name, in lower case."""
    domain, _, rest = account.lower().rpartition("\\")
    user, _, realm = rest.partition("@")
    return user, _short(domain or realm)


def _short(name: str) -> str:
    return name.partition(".")[0]
