from typing import Any

import sqlalchemy as sa
from flask import Response, abort
from pydantic import BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.api.jobs import ApiJob
from app.api.routing import Bytes, Routes
from app.api.schemas import ApiRecord, ById, FileName, Named, Page, Paging, fields
from app.models import actions, deleting, pages
from app.store import site, tables
from app.store.database import db
from app.store.models import derivation_of
from app.triage.search import Id
from app.web import forms
from ml.models.safety import MAX_BYTES
from ml.models.train_options import SelectOptions, TrainOptions

routes = Routes("Models")


class ApiModel(ApiRecord):
    name: str
    synthetic: bool
    metrics: dict[str, float | None] = Field(description="Headline figures, on its own test part.")


class ModelDetail(ApiModel):
    active: bool
    imported: bool = Field(description="Whether it came from an uploaded file.")
    automatic: bool = Field(description="Whether a sensor learnt it by itself.")
    parent_id: int | None = Field(description="The model that it was made from.")
    manifest: dict[str, Any]
    report: dict[str, Any]


class OnDataset(BaseModel):
    dataset: Id

    @property
    def record(self) -> tables.Dataset | None:
        return db.session.get(tables.Dataset, self.dataset)


class TrainingRequest(OnDataset):
    options: TrainOptions = TrainOptions()
    selection: Id | None = Field(None, description="A finished selection job, whose features and split are used.")


class SelectionRequest(OnDataset):
    options: SelectOptions = SelectOptions()


class ScoringRequest(OnDataset):
    model: Id | None = Field(description="Null for the behaviours alone.")


@routes.get("/models", VIEWER, Page[ApiModel])
def list_models(query: Paging) -> Any:
    """The models, the newest first. A sensor names the baselines that it has learnt by itself."""
    return query.of(sa.select(tables.StoredModel).filter_by(automatic=False).order_by(tables.StoredModel.id.desc()))


@routes.post("/models/train", ANALYST, ApiJob, 202)
def train(body: TrainingRequest) -> Any:
    """Train a model. The job's result names it."""
    selected = actions.selected_options(body.selection) if body.selection else {}
    options = forms.validated(TrainOptions, body.options.model_dump() | selected)
    return actions.start_training(body.record, options, who())


@routes.post("/models/select", ANALYST, ApiJob, 202)
def select_features(body: SelectionRequest) -> Any:
    """Rank a dataset's features."""
    return actions.start_selection(body.record, body.options, who())


@routes.post("/models/score", ANALYST, ApiJob, 202)
def score(body: ScoringRequest) -> Any:
    """Score a dataset, and put its incidents in the queue."""
    model = db.get_or_404(tables.StoredModel, body.model) if body.model else None
    return actions.start_scoring(body.record, model, who())


@routes.put("/models/upload", ANALYST, ApiJob, 202)
def upload_model(query: FileName, raw: Bytes) -> Any:
    """Upload a model file. The job checks it."""
    return actions.start_import(query.name, lambda path: forms.receive(path, MAX_BYTES), who())


@routes.get("/models/active", VIEWER, ApiModel)
def get_active_model() -> Any:
    """The model that scores new captures and logs."""
    return site.active_model() or abort(404)


@routes.get("/models/<int:id>", VIEWER, ModelDetail)
def get_model(path: ById) -> Any:
    """A model with its manifest and report."""
    model = path.find(tables.StoredModel)
    made, active = derivation_of(model), model == site.active_model()
    imported = made is not None and made.step == "import"
    return fields(model, ModelDetail, active=active, imported=imported, parent_id=made and made.parent_id)


@routes.get("/models/<int:id>/file", VIEWER, ("application/octet-stream",))
def download_model(path: ById) -> Response:
    """A model's file."""
    return pages.download(path.id)


@routes.post("/models/<int:id>/evaluate", ANALYST, ApiJob, 202)
def evaluate(path: ById, body: OnDataset) -> Any:
    """Measure a model on a labelled dataset. The figures are in the run that the job names as `evaluation`."""
    return actions.start_evaluation(body.record, path.find(tables.StoredModel), who())


@routes.post("/models/<int:id>/activate", ANALYST)
def activate_model(path: ById) -> None:
    """Make it the model for new captures and logs. Sensors keep theirs."""
    actions.activate(path.find(tables.StoredModel), who())


@routes.patch("/models/<int:id>", ANALYST, ApiModel)
def rename_model(path: ById, body: Named) -> Any:
    """Rename a model."""
    actions.rename(model := path.find(tables.StoredModel), body.name, who())
    return model


@routes.delete("/models/<int:id>", ANALYST)
def delete_model(path: ById) -> None:
    """Delete a model and its evaluations. Its incidents and labels stay. If it is active, an earlier one takes over."""
    deleting.delete(path.find(tables.StoredModel), who())
