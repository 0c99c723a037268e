from typing import Annotated, Any

from flask import Response
from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.api.incidents import ApiChange
from app.api.routing import Routes
from app.api.schemas import ApiSchema, ById, Page, Paging, fields
from app.cases import changes, downloads, queue, stix
from app.cases.story import story_of
from app.store.tables import Case
from app.triage.changes import MOST_CHOSEN, Action
from app.triage.search import Id
from ml.detection.techniques import Technique

routes = Routes("Cases")
CaseRevision = Annotated[str, Field(max_length=80, description="As you last read it. If it has moved on, you get 409.")]


class ApiCase(ApiSchema):
    id: int
    revision: str
    title: str
    hosts: list[str] = Field(description="The inside hosts, in the order of their first incidents.")
    tactics: list[str]
    severity: str
    state: str
    verdicts: list[str] = Field(description="Those of its incidents, as are `owners`.")
    owners: list[str]
    incidents: int = Field(description="With the leads that opened it.")
    waiting: int = Field(description="How many of them are still to be triaged.")
    first_seen: AwareDatetime | None
    last_seen: AwareDatetime | None


class ApiStoryHost(ApiSchema):
    address: str
    names: list[str]
    users: list[str]


class ApiStoryStep(ApiSchema):
    kind: str = Field(description="incident, lead or download.")
    time: AwareDatetime | None
    until: AwareDatetime | None
    host: str | None
    sentence: str
    evidence: str
    attack: Technique | None
    incident_id: int | None
    community_id: str | None = Field(description="Of a download's flow.")


class CaseDetail(ApiCase):
    opening: str = Field(description="The story in a few sentences.")
    machines: list[ApiStoryHost]
    steps: list[ApiStoryStep] = Field(description="In order. Search the incidents by `case` for all of a large one.")


class PagedCaseSearch(Paging, queue.CaseSearch):
    pass


class CaseChange(Action):
    revision: CaseRevision


class CaseMerge(BaseModel):
    revision: CaseRevision
    other: Id = Field(description="The case that becomes part of this one.")


class CaseSplit(BaseModel):
    revision: CaseRevision
    incidents: list[Id] = Field(min_length=1, max_length=MOST_CHOSEN)


@routes.get("/cases", VIEWER, Page[ApiCase])
def list_cases(query: PagedCaseSearch) -> Any:
    """Search the cases, the most urgent first."""
    page = queue.CasePage(query, query.page, query.per_page)
    return query.holding(page.items if page.page == query.page else [], page.total or 0)


@routes.get("/cases/<int:id>", VIEWER, CaseDetail)
def get_case(path: ById) -> Any:
    """A case with its story. The number of one that was merged gives the case that it is part of."""
    story = story_of(case := queue.find_case(path.id))
    return fields(case, CaseDetail, opening=story.opening, machines=story.hosts, steps=story.steps)


@routes.post("/cases/<int:id>/changes", ANALYST, ApiChange, 201)
def change_case(path: ById, body: CaseChange) -> Any:
    """Give a whole case a verdict, an owner or a note. It is undone like any other change."""
    return changes.change_case(path.find(Case).id, body.revision, body, who())


@routes.post("/cases/<int:id>/merge", ANALYST, ApiCase)
def merge_cases(path: ById, body: CaseMerge) -> Any:
    """Move all of another case into this one."""
    changes.merge_cases(path.find(Case).id, body.revision, body.other, who())
    return queue.find_case(path.id)


@routes.post("/cases/<int:id>/split", ANALYST, ApiCase, 201)
def split_case(path: ById, body: CaseSplit) -> Any:
    """Move some incidents to a new case."""
    return queue.find_case(changes.split_case(path.find(Case).id, body.revision, body.incidents, who()))


@routes.get("/cases/<int:id>/report", VIEWER, ("text/html",))
def get_case_report(path: ById) -> Response:
    """A case's report, as one HTML file."""
    return downloads.report(queue.find_case(path.id))


@routes.get("/cases/<int:id>/stix", VIEWER, (stix.MEDIA_TYPE,))
def get_case_indicators(path: ById) -> Response:
    """A case's indicators, as a STIX 2.1 bundle."""
    return downloads.indicators(queue.find_case(path.id))
