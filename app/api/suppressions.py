from typing import Any

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.api.incidents import ApiIncident
from app.api.routing import Routes
from app.api.schemas import ApiRecord, ApiSchema, ById, Page, Paging
from app.store import tables
from app.suppressions import rules

routes = Routes("Suppressions")


class ApiSuppression(ApiRecord):
    source: str | None
    target: str | None
    domain: str | None
    port: int | None
    family: str | None
    reason: str
    owner: str
    state: str
    expires: AwareDatetime
    hits: int
    last_hit: AwareDatetime | None


class SuppressionPreview(ApiSchema):
    incidents: int = Field(description="How many it would hide now.")
    flows: int
    earlier: int = Field(description="Matches that are closed or escalated, which it leaves as they are.")
    confirmed: int = Field(description="Matches whose verdict is true positive.")
    examples: list[ApiIncident]
    attacks: list[ApiIncident]
    as_of: AwareDatetime = Field(description="Give this with the suppression.")


class NewSuppression(rules.PreviewedSuppression, rules.SuppressionOptions):
    pass


class Ending(BaseModel):
    give_back: bool = Field(False, description="Whether the incidents that it hid return to the queue.")


class Ended(ApiSchema):
    returned: int = Field(description="Incidents that are no longer suppressed.")
    held: int = Field(description="Those of them that are over their day's budget.")
    still_hidden: int = Field(description="Incidents that another suppression fits, and now hides.")


@routes.get("/suppressions", VIEWER, Page[ApiSuppression])
def list_suppressions(query: Paging) -> Any:
    """The suppressions, the newest first."""
    return query.of(sa.select(tables.Suppression).order_by(tables.Suppression.id.desc()))


@routes.get("/suppressions/preview", ANALYST, SuppressionPreview)
def preview_suppression(query: rules.SuppressionPattern) -> Any:
    """What a suppression would hide."""
    return rules.preview(query)


@routes.post("/suppressions", ANALYST, ApiSuppression, 201)
def add_suppression(body: NewSuppression) -> Any:
    """Hide what matches, at once and from now on. The same suppression again renews it."""
    return rules.suppress(body, who(), body.as_of)


@routes.post("/suppressions/<int:id>/end", ANALYST, Ended)
def end_suppression(path: ById, body: Ending) -> Any:
    """End a suppression."""
    return rules.end(path.find(tables.Suppression), who(), give_back=body.give_back)
