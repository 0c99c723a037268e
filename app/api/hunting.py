import re
from typing import Any

from flask import Response
from pydantic import AwareDatetime, BaseModel, Field, create_model

from app.accounts.access import ANALYST, VIEWER, who
from app.api.flows import ByRow, SearchPage, found_page
from app.api.hosts import ByAddress
from app.api.routing import Routes
from app.api.schemas import MOST_IN_A_PAGE, ApiSchema, ById, Paging
from app.domains.pages import domain_or_404
from app.domains.profile import DomainProfile, domain_profile
from app.hosts.identity import HostIdentity, identity_during, identity_of
from app.hosts.search import address_or_404
from app.hosts.timeline import TimelineEntry, TimelineQuery, timeline_of
from app.search import pages
from app.search.events import EventSearch
from app.search.flows import FlowSearch
from app.search.groups import ValueGroup, grouped
from app.search.manual_incidents import NewIncident, open_incidents
from app.search.related_events import flow_events, incident_events
from app.search.results import SearchResults, find
from app.store import tables
from app.store.runs import flow_or_404
from app.triage.search import Words
from app.web import forms
from ml.errors import InputError
from ml.events.table import EVENT_COLUMNS

routes = Routes("Hunting")
_TYPES = {"string": str, "int32": int, "int64": int, "bool": bool, "list": list[str], "timestamp": AwareDatetime}
_FIELDS: dict[str, Any] = {
    column.name: (_TYPES[re.split(r"\W", str(column.type))[0]] | None, Field(description=f"{column.meaning}."))
    for column in EVENT_COLUMNS.values()
}
ApiEvent = create_model("ApiEvent", __base__=ApiSchema, run_id=int, **_FIELDS)
EventPage = SearchPage[ApiEvent]  # type: ignore[valid-type]


class PagedEventSearch(EventSearch):
    per_page: int = Field(forms.PAGE_SIZE, ge=1, le=MOST_IN_A_PAGE)


class Grouping(Paging):
    group: Words | None = Field(None, description="Any column, or `domain` or `destination`.")


class FlowGrouping(FlowSearch, Grouping):
    pass


class EventGrouping(EventSearch, Grouping):
    pass


class PagedTimeline(TimelineQuery, Paging):
    pass


class ByDomain(BaseModel):
    name: Words


class IdentityAnswer(ApiSchema):
    identity: HostIdentity


class DomainTraffic(ApiSchema):
    name: str
    traffic: DomainProfile


class OpenedIncidents(ApiSchema):
    ids: list[int] = Field(description="One for each source that the flows come from.")


@routes.get("/events", VIEWER, EventPage)
def search_events(query: PagedEventSearch) -> Any:
    """Search the stored events. A page may be short: follow `next` to the end."""
    return found_page(find(query, query.per_page))


@routes.get("/events/export", VIEWER, ("text/csv",))
def export_events(query: EventSearch) -> Response:
    """Every match of a search, as CSV."""
    return pages.download("events")


@routes.get("/events/groups", VIEWER, SearchPage[ValueGroup])
def group_events(query: EventGrouping) -> Any:
    """The events that match, counted by the value of a column."""
    return _groups(query)


@routes.get("/flows/groups", VIEWER, SearchPage[ValueGroup])
def group_flows(query: FlowGrouping) -> Any:
    """The flows that match, counted by the value of a column."""
    return _groups(query)


@routes.post("/flows/incident", ANALYST, OpenedIncidents, 201)
def open_incident(query: FlowSearch, body: NewIncident) -> Any:
    """Open an incident from some flows, or from every match of a search. The same flows give the same incident."""
    return {"ids": [incident.id for incident in open_incidents(query, body, who())]}


@routes.get("/runs/<int:run>/flows/<int:row>/events", VIEWER, EventPage)
def list_flow_events(path: ByRow, query: Paging) -> Any:
    """What was said in a flow, after the DNS answer that led to it."""
    return _page(flow_events(*flow_or_404(path.run, path.row)), query)


@routes.get("/incidents/<int:id>/events", VIEWER, EventPage)
def list_incident_events(path: ById, query: Paging) -> Any:
    """What was said in an incident's flows, the earliest first."""
    return _page(incident_events(path.find(tables.Incident)), query)


@routes.get("/incidents/<int:id>/identity", VIEWER, IdentityAnswer)
def get_incident_identity(path: ById) -> Any:
    """The machines that had an incident's main addresses at the time, and their accounts."""
    return {"identity": identity_during(path.find(tables.Incident))}


@routes.get("/hosts/<address>/identity", VIEWER, IdentityAnswer)
def get_host_identity(path: ByAddress) -> Any:
    """Each machine that has had an address, with its MAC address, names and accounts."""
    return {"identity": identity_of([address_or_404(path.address)])}


@routes.get("/hosts/<address>/timeline", VIEWER, SearchPage[TimelineEntry])
def get_host_timeline(path: ByAddress, query: PagedTimeline) -> Any:
    """A host's incidents, leads, first contacts, downloads, logins and leases."""
    timeline = timeline_of(address_or_404(path.address), query)
    return query.of(timeline.entries) | {"reached": timeline.reached}


@routes.get("/domains/<name>", VIEWER, DomainTraffic)
def get_domain(path: ByDomain) -> Any:
    """A domain's clients, names, addresses, downloads and certificates. Its incidents are at /incidents?domain=."""
    return {"name": (name := domain_or_404(path.name)), "traffic": domain_profile(name)}


def _groups(query: FlowGrouping | EventGrouping) -> dict[str, Any]:
    if not query.group:
        raise InputError("Give a column as group.")
    return _page(grouped(query, query.group), query)


def _page(found: SearchResults, query: Paging) -> dict[str, Any]:
    return query.holding(found.rows[query.span].to_pylist(), len(found.rows)) | {"reached": found.reached}
