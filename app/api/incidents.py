from typing import Annotated, Any, Literal

from flask import Response, abort
from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field

from app.accounts.access import ADMIN, ANALYST, VIEWER, may, who
from app.api.routing import Routes
from app.api.schemas import ApiRecord, ApiSchema, ById, Page, Paging, fields
from app.explanations.reasons import reason_of
from app.exports.formats import FORMATS, Export
from app.exports.pages import exported
from app.store import tables
from app.store.database import now
from app.triage import changes, queue, saved_searches
from app.triage.direction import direction, technique_of
from app.triage.search import Id, Moment, Search
from ml.correlation.incidents import SEVERITIES
from ml.detection.techniques import Technique
from ml.explain.reason import Reason

routes = Routes("Incidents")
Severity = Annotated[Literal["low", "medium", "high"], BeforeValidator(SEVERITIES.__getitem__)]
Revision = Annotated[int, Field(ge=0, lt=2**31, description="As you last read it. If it has moved on, you get 409.")]


class ApiIncident(ApiRecord):
    run_id: int
    revision: int
    title: str
    family: str
    pathway: str
    severity: Severity
    priority: int = Field(description="How dangerous it is. The queue is in this order.")
    priority_parts: dict[str, int] = Field(description="The reasons for its priority, with their points.")
    score: float
    state: str
    verdict: str | None
    owner: str | None
    suppression_id: int | None
    original_id: int | None = Field(description="The triaged incident that a new scoring found this one to duplicate.")
    flows: int
    source_count: int
    target_count: int
    top_source: str | None
    top_target: str | None
    ports: list[int]
    domains: list[str] = Field(description="The names involved, each followed by its registered domain.")
    indicators: list[str] = Field(description="The entries of threat lists that matched.")
    parts: dict[str, float] = Field(description="The signs that make up the score, with their weights.")
    next_step: str = Field(description="What to check first. Empty if its detector says nothing.")
    first_seen: AwareDatetime | None
    last_seen: AwareDatetime | None
    changed: AwareDatetime | None


class ApiIncidentHost(ApiSchema):
    side: str
    address: str
    flows: int


class ApiActivity(ApiSchema):
    second: int = Field(description="A span's start, in seconds since 1970.")
    flows: int


class IncidentDetail(ApiIncident):
    reason: Reason
    direction: str | None
    attack: Technique | None = Field(description="The ATT&CK technique that it is consistent with.")
    hosts: list[ApiIncidentHost]
    activity: list[ApiActivity]
    alerts: list[tuple[int, float]] = Field(description="The row in its run, and the score, of its strongest flows.")
    related: list[int] = Field(description="Other incidents on its hosts.")
    earlier_verdicts: list[int] = Field(description="Incidents between the same pair that have a verdict.")


class Queue(Page[ApiIncident]):
    as_of: AwareDatetime = Field(description="Give this with a change to all that match.")


class ApiChange(ApiRecord):
    user: str
    action: str
    verdict: str | None
    note: str
    incidents: int = Field(description="How many it reached.")
    undoable: bool


class View(ApiRecord):
    user: str
    name: str
    query: str
    shared: bool


class Owner(ApiSchema):
    name: str


class PagedSearch(Paging, Search):
    pass


class OneChange(changes.Action):
    revision: Revision


class IncidentRevision(BaseModel):
    id: Id
    revision: Revision


class ChosenChange(changes.Action):
    incidents: list[IncidentRevision] = Field(min_length=1, max_length=changes.MOST_CHOSEN)


class MatchingChange(changes.Action):
    as_of: Moment = Field(description="The list's. What has arrived or changed since is left alone.")


@routes.get("/incidents", VIEWER, Queue)
def list_incidents(query: PagedSearch) -> Any:
    """Search the incidents."""
    as_of = now()
    return query.of(query.query()) | {"as_of": as_of}


@routes.get("/incidents/export", VIEWER, tuple(dict.fromkeys(form.file_type for form in FORMATS.values())))
def export_incidents(query: Export) -> Response:
    """Every match of a search, in another tool's format."""
    return exported(query)


@routes.get("/incidents/<int:id>", VIEWER, IncidentDetail)
def get_incident(path: ById) -> Any:
    """An incident with its reason, hosts and timeline."""
    incident = path.find(tables.Incident)
    return fields(
        incident,
        IncidentDetail,
        reason=reason_of(incident),
        direction=direction(incident),
        attack=technique_of(incident),
        related=[each.id for each in queue.related(incident)],
        earlier_verdicts=[each.id for each in queue.earlier_verdicts(incident)],
    )


@routes.get("/incidents/<int:id>/changes", VIEWER, Page[ApiChange])
def list_changes(path: ById, query: Paging) -> Any:
    """An incident's history, the latest first."""
    return query.of([event.change for event in path.find(tables.Incident).history])


@routes.post("/incidents/<int:id>/changes", ANALYST, ApiChange, 201)
def change_incident(path: ById, body: OneChange) -> Any:
    """Record a verdict or a note, or escalate, assign, archive or reopen an incident."""
    return changes.change_incidents({path.find(tables.Incident).id: body.revision}, body, who())


@routes.post("/changes", ANALYST, ApiChange, 201)
def change_incidents(body: ChosenChange) -> Any:
    """Change several incidents: all of them, or none if any has moved on."""
    return changes.change_incidents({each.id: each.revision for each in body.incidents}, body, who())


@routes.post("/changes/matching", ANALYST, ApiChange, 201)
def change_matching(query: Search, body: MatchingChange) -> Any:
    """Change all that match a search."""
    return changes.change_matching(query, body.as_of, body, who())


@routes.post("/changes/<int:id>/undo", ANALYST, ApiChange, 201)
def undo_change(path: ById) -> Any:
    """Take back a change of your own, where nobody has made another since."""
    return changes.undo(path.find(tables.Change), who())


@routes.get("/owners", VIEWER, Page[Owner])
def list_owners(query: Paging) -> Any:
    """Who an incident can be assigned to."""
    return query.of([{"name": name} for name in changes.owners()])


@routes.get("/views", VIEWER, Page[View])
def list_views(query: Paging) -> Any:
    """Your saved searches, and those that colleagues share."""
    return query.of(saved_searches.views_of(who()))


@routes.post("/views", VIEWER, View, 201)
def save_view(query: Search, body: saved_searches.ViewOptions) -> Any:
    """Save a search. It replaces your view of the same name."""
    return saved_searches.save_view(body, query, who())


@routes.delete("/views/<int:id>", VIEWER)
def delete_view(path: ById) -> None:
    """Delete a view of your own. An admin may delete any."""
    view = path.find(tables.SavedView)
    # The owner of a lesser token may be an admin.
    if view.user != who() and not may(ADMIN):
        abort(403, "Only its owner or an admin can delete a view.")
    saved_searches.delete_view(view, who())
