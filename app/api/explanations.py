from typing import Any, Literal

from flask import Response, abort
from pydantic import BaseModel, Field, RootModel

from app.accounts.access import ANALYST, VIEWER, who
from app.api.flows import ByRow
from app.api.incidents import ApiIncident
from app.api.jobs import ApiJob
from app.api.routing import Routes
from app.api.schemas import ApiSchema, ById, Page, Paging
from app.explanations import pages, what_if
from app.explanations.flows import StoredFlow, stored_flow
from app.explanations.gradients import ask_for_gradients
from app.explanations.incidents import incident_of, shap_summary
from app.explanations.reasons import flow_reason
from app.explanations.similar import similar_flows
from app.store import tables
from app.studies.exports import REPORT
from ml.explain.consensus import Consensus
from ml.explain.reason import Reason

routes = Routes("Explanations")
FLOW = "/runs/<int:run>/flows/<int:row>"
REPORT_FILE = Field(description=f"{REPORT}, result.json, all.zip, or one table's or chart's .csv or .png.")


class ApiExplanation(RootModel[dict[str, Any]]):
    """For a flow, what `flowglass explain --json` prints."""


class Judgement(ApiSchema):
    reason: Reason
    pathways: list[dict[str, Any]]
    learners: list[dict[str, Any]]
    attention: list[dict[str, Any]]
    errors: list[dict[str, Any]] = Field(description="An autoencoder's, by feature.")
    window: list[dict[str, Any]] = Field(description="The earlier flows that a windowed model read, with weights.")


class Agreement(ApiSchema):
    consensus: Consensus


class SimilarFlow(ApiSchema):
    incident: ApiIncident
    row: int
    distance: float
    alike: float = Field(description="The share of the model's features in which the two flows are alike.")


class NearestBenign(ApiSchema):
    sentence: str
    fields: list[what_if.FeatureChange]


class Rescored(ApiSchema):
    alert: bool
    score: float
    family: str
    pathway: str | None
    scores: dict[str, float] = Field(description="By pathway.")


class Edits(BaseModel):
    values: dict[str, str] = Field(description="By `column`, each as it would be typed.")


class Pathway(BaseModel):
    pathway: str | None = Field(None, max_length=100, description="The one that scored highest, if unset.")


class ByMethod(ByRow):
    method: Literal["shap", "lime", "gradient"]


class FlowFile(ByRow):
    name: str = REPORT_FILE


class IncidentFile(ById):
    name: str = REPORT_FILE


@routes.get(f"{FLOW}/reason", VIEWER, Judgement)
def get_reason(path: ByRow) -> Any:
    """Why a flow got its score, in a sentence, and what each part of the model made of it."""
    flow = _flow(path)
    parts = {name: getattr(flow, name) for name in ("pathways", "learners", "attention", "errors")}
    window = flow.window if flow.model.windowed else []
    return parts | {"reason": flow_reason(flow, incident_of(flow)), "window": window}


@routes.get(f"{FLOW}/explanations/<method>", VIEWER, ApiExplanation)
def explain_flow(path: ByMethod, query: Pathway) -> Any:
    """A flow's SHAP or LIME weights or, once its job is done, its window's GradientSHAP."""
    flow = _flow(path)
    if path.method == "gradient":
        return flow.kept(path.method) or abort(404)
    return flow.explanation(path.method, query.pathway)


@routes.post(f"{FLOW}/gradients", ANALYST, ApiJob, 202)
def start_gradients(path: ByRow) -> Any:
    """Have a job work out GradientSHAP for a windowed model's flow."""
    return ask_for_gradients(_flow(path), who())


@routes.get(f"{FLOW}/consensus", VIEWER, Agreement)
def get_consensus(path: ByRow, query: Pathway) -> Any:
    """The features that the methods agree on."""
    return {"consensus": _flow(path).consensus(query.pathway)}


@routes.get(f"{FLOW}/similar", VIEWER, Page[SimilarFlow])
def list_similar(path: ByRow, query: Paging) -> Any:
    """Flows of other incidents that are like this one."""
    flow = _flow(path)
    return query.of(similar_flows(flow, incident_of(flow)))


@routes.get(f"{FLOW}/what-if", VIEWER, NearestBenign)
def get_nearest_benign(path: ByRow) -> Any:
    """A flow's features beside those of the nearest benign flow."""
    return what_if.comparison(_flow(path))


@routes.post(f"{FLOW}/what-if", VIEWER, Rescored)
def rescore(path: ByRow, body: Edits) -> Any:
    """The model's answer if some columns had other values. Nothing is stored."""
    return what_if.what_if(_flow(path), body.values)


@routes.get(f"{FLOW}/report/<name>", VIEWER, ("*/*",))
def download_flow_report(path: FlowFile) -> Response:
    """A flow's self-contained report."""
    return pages.flow_report(path.run, path.row, path.name)


@routes.get("/incidents/<int:id>/shap", VIEWER, ApiExplanation)
def summarise_incident(path: ById) -> Any:
    """SHAP values of a sample of an incident's flows."""
    return shap_summary(path.find(tables.Incident))


@routes.get("/incidents/<int:id>/report/<name>", VIEWER, ("*/*",))
def download_incident_report(path: IncidentFile) -> Response:
    """An incident's self-contained report."""
    return pages.incident_report(path.id, path.name)


def _flow(path: ByRow) -> StoredFlow:
    return stored_flow(path.run, path.row)
