from typing import Any

from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ADMIN, who
from app.api.jobs import ApiJob
from app.api.routing import Bytes, Routes
from app.api.schemas import ApiRecord, ApiSchema, ById, FileName, Page, Paging
from app.store import tables
from app.store.threat_lists import all_lists
from app.threat_lists import actions
from app.web import forms

routes = Routes("Threat lists")


class ApiThreatList(ApiRecord):
    name: str
    origin: str = Field(description="The scheme and host of its URL. Empty for an uploaded list.")
    hours: int
    days: int
    entries: int
    doubtful: int = Field(description="Entries that would match ordinary traffic, and so raise only leads.")
    skipped: dict[str, int] = Field(description="By reason.")
    loaded: AwareDatetime | None = Field(description="When it was last read.")
    matched: AwareDatetime | None = Field(description="Equals `loaded` once stored traffic has been searched.")
    expires: AwareDatetime | None
    error: str | None = Field(description="Why it could not be read last time.")


class ThreatListEntry(ApiSchema):
    kind: str
    value: str = Field(description="What is matched.")
    spelling: str = Field(description="As the list has it.")
    source: str
    note: str
    caution: str | None = Field(description="Why it raises only leads.")
    added: AwareDatetime
    expires: AwareDatetime


class EntryQuery(actions.EntryPage, Paging):
    pass


class ThreatListChanges(BaseModel):
    hours: actions.Hours | None = None
    days: actions.Days | None = None
    address: actions.ListAddress | None = None


@routes.get("/threat-lists", ADMIN, Page[ApiThreatList])
def list_threat_lists(query: Paging) -> Any:
    """The threat lists, by name."""
    return query.of(all_lists())


@routes.post("/threat-lists", ADMIN, ApiThreatList, 201)
def add_threat_list(body: actions.NewFeed) -> Any:
    """Add a list that is fetched from a URL, now and then regularly."""
    return actions.add_feed(body, who())


@routes.put("/threat-lists/upload", ADMIN, ApiThreatList, 202)
def upload_threat_list(query: FileName, raw: Bytes) -> Any:
    """Upload a list, or replace the one of that name. A job reads it."""
    return actions.upload(query.name, forms.receive, who())


@routes.get("/threat-lists/<int:id>", ADMIN, ApiThreatList)
def get_threat_list(path: ById) -> Any:
    """One threat list."""
    return path.find(tables.ThreatList)


@routes.get("/threat-lists/<int:id>/entries", ADMIN, Page[ThreatListEntry])
def list_threat_list_entries(path: ById, query: EntryQuery) -> Any:
    """A list's entries, in its own order."""
    return query.holding(*actions.find_entries(path.find(tables.ThreatList), query, query.span))


@routes.patch("/threat-lists/<int:id>", ADMIN, ApiThreatList)
def change_threat_list(path: ById, body: ThreatListChanges) -> Any:
    """Change the fields that are sent."""
    threat_list, changes = actions.locked(path.id), body.model_dump(exclude={"address"}, exclude_none=True)
    actions.change(threat_list, actions.timing_of(threat_list).model_copy(update=changes), body.address, who())
    return threat_list


@routes.post("/threat-lists/<int:id>/refresh", ADMIN, ApiJob, 202)
def refresh_threat_list(path: ById) -> Any:
    """Fetch a list now."""
    return actions.refresh(actions.locked(path.id), who())


@routes.delete("/threat-lists/<int:id>", ADMIN)
def delete_threat_list(path: ById) -> None:
    """Delete a list. Its incidents stay."""
    actions.delete(actions.locked(path.id), who())
