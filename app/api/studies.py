from typing import Any

from flask import Response
from pydantic import BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.api.jobs import ApiJob
from app.api.routing import Routes
from app.api.schemas import ApiSchema, ById, Page, Paging
from app.studies import results
from app.studies.comparison import comparison, shared_evaluations
from app.studies.exports import exports
from app.studies.results import start_study
from app.triage.search import Id
from app.web import forms
from ml.errors import InputError
from ml.studies import STUDIES
from ml.studies.options import StudyOptions, options_for

routes = Routes("Studies")


class StudyRequest(BaseModel):
    study: str = Field(json_schema_extra={"enum": list(STUDIES)})
    dataset: Id = Field(description="One with labels.")
    options: StudyOptions | None = Field(None, description="What is left out takes that study's own default.")
    sources: dict[str, list[Id]] = Field(
        {}, description="Other datasets by role: target for cross-domain; benign and attack for packet-loss."
    )


class StudyResult(ApiSchema):
    result: dict[str, Any] = Field(description="Its tables and charts, as in result.json.")
    files: list[str]


class ByFile(ById):
    name: str = Field(description=f"One of the study's `files`, or {results.ARCHIVE}.")


class Compared(BaseModel):
    model: list[Id] = Field(min_length=2, max_length=results.MOST_MODELS, description="Repeat it for each model.")
    dataset: Id | None = Field(None, description="One that all were evaluated on. Their held-out flows if unset.")


class ModelComparison(ApiSchema):
    result: dict[str, Any]
    datasets: list[int] = Field(description="Those that all the models were evaluated on.")


@routes.get("/studies", VIEWER, Page[ApiJob])
def list_studies(query: Paging) -> Any:
    """The studies' jobs, the newest first."""
    return query.of(results.all_studies())


@routes.post("/studies", ANALYST, ApiJob, 202)
def run_study(body: StudyRequest) -> Any:
    """Start a study. Its id is its job's."""
    if body.study not in STUDIES:
        raise InputError(f"The study must be one of {', '.join(STUDIES)}.")
    options = forms.validated(
        options_for(body.study), body.options.model_dump(exclude_unset=True) if body.options else {}
    )
    return start_study(body.study, options, body.dataset, body.sources, who())


@routes.get("/studies/<int:id>", VIEWER, StudyResult)
def get_study(path: ById) -> Any:
    """A finished study's result."""
    result = results.result_of(results.study_or_404(path.id))
    return {"result": result.model_dump(mode="json"), "files": [*exports(result), results.ARCHIVE]}


@routes.get("/studies/<int:id>/files/<name>", VIEWER, ("*/*",))
def download_study(path: ByFile) -> Response:
    """A study's report, one of its tables or charts, or all of them."""
    return results.download(results.result_of(results.study_or_404(path.id)), path.name, f"study-{path.id}")


@routes.get("/comparison", VIEWER, ModelComparison)
def compare_models(query: Compared) -> Any:
    """Models side by side."""
    models = results.models_to_compare(query.model)
    shared = {dataset.id: runs for dataset, runs in shared_evaluations(models).items()}
    if len(models) < 2 or (query.dataset and query.dataset not in shared):
        raise InputError("Give two or more models and, if you name a dataset, evaluate each on it first.")
    return {"result": comparison(models, shared.get(query.dataset or 0)).model_dump(mode="json"), "datasets": [*shared]}
