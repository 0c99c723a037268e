"""Who asked for a domain, where it led and what it served, from stored events and flows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.hosts.timeline import is_download
from app.search.events import EventSearch
from app.search.flows import FlowSearch
from app.search.results import collect
from app.search.terms import term_of, where
from app.store.database import db
from app.store.domains import has_domain
from app.store.tables import Incident

TOP = 20
_EVENT_COLUMNS = (
    *("kind", "src_ip", "dst_ip", "name", "answers", "resource", "operation", "file_type", "late"),
    *("certificate_issuer", "certificate_sha256"),
)


@dataclass
class DomainFact:
    value: str
    detail: str | None
    """A file's real type, or a certificate's issuer."""
    count: int
    first: datetime
    last: datetime


@dataclass
class DomainProfile:
    """Its subdomains are included. Each list holds the 20 most frequent."""

    events: int
    flows: int
    sent: int
    received: int
    """Payload bytes of the flows that are named after it, as the clients see them."""
    first_seen: datetime | None
    last_seen: datetime | None
    client_count: int
    clients: list[DomainFact]
    names: list[DomainFact]
    addresses: list[DomainFact]
    """From DNS answers, and the servers that were asked for it by name."""
    downloads: list[DomainFact]
    certificates: list[DomainFact]
    reached: datetime | None
    """About how far back the flows and events were read, if not all were."""


class _NamedFlows(FlowSearch):
    """Without the flows that only asked for the name, whose bytes went to a resolver."""

    @property
    def _through_events(self) -> bool:
        return False


def domain_profile(name: str) -> DomainProfile:
    found = collect(EventSearch(q=name), _EVENT_COLUMNS, lambda events: _is_under(events, name))
    named = collect(_NamedFlows(q=name), ("src_ip", "src_bytes", "dst_bytes"))
    every, flows = found.rows, named.rows
    events = every.filter(pc.invert(every["late"].fill_null(False)))
    answers = every["answers"].combine_chunks()
    answered = pa.table({"time": every["time"].take(pc.list_parent_indices(answers)), "dst_ip": answers.flatten()})
    answered = answered.filter(pc.match_substring_regex(answered["dst_ip"], r"^[0-9.]+$|:"))
    served = events.filter(pc.field("kind").isin(["tls", "http"])).select(answered.column_names)
    files = every.filter(is_download(every))
    urls = pc.binary_join_element_wise(files["name"], files["resource"].fill_null(""), "")
    times = pc.min_max(pa.chunked_array([*every["time"].chunks, *flows["time"].chunks], every["time"].type)).as_py()
    clients = events if len(events) else flows
    return DomainProfile(
        events=len(events),
        flows=len(flows),
        sent=pc.sum(flows["src_bytes"]).as_py() or 0,
        received=pc.sum(flows["dst_bytes"]).as_py() or 0,
        first_seen=times["min"],
        last_seen=times["max"],
        client_count=pc.count_distinct(clients["src_ip"]).as_py(),
        clients=_facts(clients, "src_ip"),
        names=_facts(events, "name"),
        addresses=_facts(pa.concat_tables([answered, served]), "dst_ip"),
        downloads=_facts(files.append_column("url", urls), "url", "file_type"),
        certificates=_facts(every, "certificate_sha256", "certificate_issuer"),
        reached=max(filter(None, (found.reached, named.reached)), default=None),
    )


def incidents_of_domain(name: str) -> Sequence[Incident]:
    """Its most severe and latest incidents and leads."""
    query = sa.select(Incident).where(has_domain(name), Incident.state != "superseded")
    order = (Incident.lead, Incident.severity.desc(), Incident.last_seen.desc().nulls_last())
    return db.session.scalars(query.order_by(*order).limit(TOP)).all()


def _is_under(events: pa.Table, domain: str) -> np.ndarray:
    """A search also finds an account that is spelled like the domain."""
    return where(events["name"], partial(term_of(domain).test, "name"))


def _facts(rows: pa.Table, *keys: str) -> list[DomainFact]:
    measures = [([], "count_all"), ("time", "min"), ("time", "max")]
    groups = rows.filter(rows[keys[0]].is_valid()).group_by(keys).aggregate(measures)
    return [
        DomainFact(row[keys[0]], row[keys[1]] if keys[1:] else None, row["count_all"], row["time_min"], row["time_max"])
        for row in groups.sort_by([("count_all", "descending"), ("time_min", "ascending")])[:TOP].to_pylist()
    ]
