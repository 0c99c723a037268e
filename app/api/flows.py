from typing import Any, Generic, Literal

import sqlalchemy as sa
from flask import Response
from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ANALYST, VIEWER
from app.api.routing import Routes
from app.api.schemas import MOST_IN_A_PAGE, ApiRecord, ApiSchema, ById, Item, Page, Paging, link
from app.evidence import pages as evidence
from app.evidence.packets import packet_summary
from app.search import pages as search
from app.search.flows import FlowSearch
from app.search.related_events import RequestedName, incident_events, requested_names
from app.search.results import SearchResults, find
from app.store import tables
from app.store.flow_fields import LISTED, FlowFields, without_empty_scores
from app.store.incidents import member_rows
from app.store.runs import flow_or_404, flows_at, still_stored
from app.triage.search import Id
from app.web import forms

routes = Routes("Flows")
CAPTURE = ("application/x-pcapng",)


class SearchPage(Page[Item], Generic[Item]):
    reached: AwareDatetime | None = Field(description="About how far back it read, if it ran out of time or room.")

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}SearchPage"


def found_page(found: SearchResults) -> dict[str, Any]:
    following = found.next and link(after=found.next)
    return {"items": found.rows.to_pylist(), "total": None, "next": following, "reached": found.reached}


class ApiFlow(ApiSchema, FlowFields):
    """What its source does not record is null."""

    run_id: int
    row: int
    alert: bool | None = None
    score: float | None = Field(
        None, description="Null, like `family`, if no model scored it and no behaviour flagged it."
    )
    family: str | None = None
    pathway: str | None = None


class FlowDetail(ApiFlow):
    columns: dict[str, Any] = Field(description="Every stored column, the source's own among them.")


class ApiRun(ApiRecord):
    kind: str = Field(description="scoring, sensor, evaluation, or test for the part that training held out.")
    name: str
    dataset_id: int | None
    sensor_id: int | None
    model_id: int | None
    model_name: str | None
    flows: int
    stored_flows: int = Field(description="Those that retention has not cleared.")
    synthetic: bool


class RunDetail(ApiRun):
    evaluation: dict[str, Any] = Field(description="An evaluation's metrics and curves.")


class Evidence(ApiSchema):
    wireshark_filter: str | None
    packets: int = Field(description="How many are kept.")
    total: int = Field(description="How many its stored flows have.")
    full: bool = Field(description="Whether it had more than are kept.")
    names: list[RequestedName] = Field(description="The DNS, TLS and HTTP names in its events.")


class PagedFlowSearch(FlowSearch):
    per_page: int = Field(forms.PAGE_SIZE, ge=1, le=MOST_IN_A_PAGE)


class RunFilter(Paging):
    kind: Literal["scoring", "sensor", "evaluation", "test"] | None = None
    dataset_id: Id | None = None
    sensor_id: Id | None = None
    model_id: Id | None = None


class ByRow(BaseModel):
    run: Id
    row: int = Field(ge=0, lt=2**53)


@routes.get("/flows", VIEWER, SearchPage[ApiFlow])
def search_flows(query: PagedFlowSearch) -> Any:
    """Search the stored flows, alerting or not. A page may be short: follow `next` to the end."""
    return found_page(find(query, query.per_page))


@routes.get("/flows/export", VIEWER, ("text/csv",))
def export_flows(query: FlowSearch) -> Response:
    """Every match of a search, as CSV."""
    return search.download("flows")


@routes.get("/incidents/<int:id>/flows", VIEWER, Page[ApiFlow])
def list_incident_flows(path: ById, query: Paging) -> Any:
    """An incident's flows that are still stored."""
    incident = path.find(tables.Incident)
    rows = still_stored(incident.run, member_rows(incident))
    flows = without_empty_scores(flows_at(incident.run, rows[query.span], LISTED), incident.run).to_pylist()
    return query.holding([flow | {"run_id": incident.run_id} for flow in flows], len(rows))


@routes.get("/incidents/<int:id>/evidence", ANALYST, Evidence)
def get_evidence(path: ById) -> Any:
    """What an incident's packets hold, and a Wireshark filter for its hosts, ports and times."""
    found = packet_summary(incident := path.find(tables.Incident))
    counts = {"packets": found.kept, "total": found.total, "full": found.kept < found.total}
    names = requested_names(incident_events(incident).rows)
    return counts | {"wireshark_filter": evidence.wireshark_filter_of(incident), "names": names}


@routes.get("/incidents/<int:id>/packets", ANALYST, CAPTURE)
def download_incident_packets(path: ById) -> Response:
    """An incident's packets, as pcapng."""
    return evidence.download_incident(path.id)


@routes.get("/runs", VIEWER, Page[ApiRun])
def list_runs(query: RunFilter) -> Any:
    """The sets of scored flows, the newest first. Search one with /flows?source=run-ID."""
    wanted = query.model_dump(exclude=set(Paging.model_fields), exclude_none=True)
    return query.of(sa.select(tables.Run).filter_by(**wanted).order_by(tables.Run.id.desc()))


@routes.get("/runs/<int:id>", VIEWER, RunDetail)
def get_run(path: ById) -> Any:
    """A run and, for an evaluation, its figures."""
    return path.find(tables.Run)


@routes.get("/runs/<int:run>/flows/<int:row>", VIEWER, FlowDetail)
def get_flow(path: ByRow) -> Any:
    """One flow with all its columns."""
    run, table = flow_or_404(path.run, path.row)
    (flow,) = without_empty_scores(table, run).to_pylist()
    return flow | {"run_id": run.id, "columns": flow}


@routes.get("/runs/<int:run>/flows/<int:row>/packets", ANALYST, CAPTURE)
def download_flow_packets(path: ByRow) -> Response:
    """The packets of one flow of an uploaded capture, as pcapng."""
    return evidence.download_packets(path.run, path.row)
