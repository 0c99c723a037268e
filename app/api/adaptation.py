from typing import Annotated, Any

from flask import Response
from pydantic import BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.api.jobs import Job
from app.api.routing import Routes
from app.api.shapes import Answer, ById, Page, Paging, Record
from app.learning import adapting, labelling, pages
from app.learning.traffic import Traffic
from app.store import tables
from app.store.database import db
from app.store.tables import models as stored
from app.triage.search import Id
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions

routes = Routes("Adaptation")


class Labelling(Record):
    name: str
    model_id: int | None
    run_id: int | None


class ProposedFlow(Answer):
    position: int
    round: int
    label: str | None
    columns: dict[str, Any]


class Recalibration(BaseModel):
    traffic: Traffic
    options: RecalibrateOptions = RecalibrateOptions()


class Learning(BaseModel):
    traffic: Traffic
    options: LearnOptions = LearnOptions()


class Proposing(BaseModel):
    traffic: Traffic
    options: ProposeOptions = ProposeOptions()


class Round(Paging):
    round: int | None = Field(None, ge=1, description="The latest, if unset.")


class Label(BaseModel):
    position: int = Field(ge=0)
    label: Annotated[str, Field(description="benign or an attack's class. An empty one takes a label back.")]


class Labels(BaseModel):
    labels: list[Label]


class WithModel(BaseModel):
    model: Id | None = Field(None, description="The one that the flows were proposed for, if unset.")

    @property
    def stored_model(self) -> tables.StoredModel | None:
        return db.get_or_404(tables.StoredModel, self.model) if self.model else None


class NextRound(ProposeOptions, WithModel):
    pass


class Teaching(LearnOptions, WithModel):
    pass


@routes.post("/models/baseline", ANALYST, Job, 202)
def learn_baseline(body: Recalibration) -> Any:
    """Learn what is normal from your own traffic, with no labels."""
    return adapting.start_baseline(body.traffic, body.options, who())


@routes.post("/models/<int:id>/recalibrate", ANALYST, Job, 202)
def recalibrate(path: ById, body: Recalibration) -> Any:
    """Make a copy of a model with thresholds from your own traffic."""
    return adapting.start_recalibration(path.find(tables.StoredModel), body.traffic, body.options, who())


@routes.post("/models/<int:id>/learn", ANALYST, Job, 202)
def learn(path: ById, body: Learning) -> Any:
    """Make a model that has also learned a labelled dataset of yours."""
    return adapting.start_learning(path.find(tables.StoredModel), body.traffic, body.options, who())


@routes.post("/models/<int:id>/labellings", ANALYST, Job, 202)
def start_labelling(path: ById, body: Proposing) -> Any:
    """Have flows proposed for labels. The job's result names the labelling."""
    return adapting.start_labelling(path.find(tables.StoredModel), body.traffic, body.options, who())


@routes.get("/labellings", VIEWER, Page[Labelling])
def list_labellings(query: Paging) -> Any:
    """The labellings, the newest first."""
    return query.of(labelling.all_labellings())


@routes.get("/labellings/<int:id>/flows", ANALYST, Page[ProposedFlow])
def list_proposed(path: ById, query: Round) -> Any:
    """The flows of one round, with their labels so far."""
    record = path.find(stored.Labelling)
    shown = query.round or max(proposal.round for proposal in record.proposals)
    return query.of([flow | {"round": shown, "columns": flow} for flow in labelling.proposed_flows(record, shown)])


@routes.patch("/labellings/<int:id>/flows", ANALYST)
def label_flows(path: ById, body: Labels) -> None:
    """Label some of the proposed flows."""
    labelling.save_labels(path.find(stored.Labelling), {each.position: each.label for each in body.labels}, who())


@routes.get("/labellings/<int:id>/file", ANALYST, ("text/csv",))
def download_labels(path: ById) -> Response:
    """The flows that have been labelled, with their labels."""
    return pages.download_labels(path.id)


@routes.post("/labellings/<int:id>/rounds", ANALYST, Job, 202)
def propose_more(path: ById, body: NextRound) -> Any:
    """Have another round of flows proposed."""
    options = ProposeOptions(**body.model_dump(exclude={"model"}))
    return labelling.start_next_round(path.find(stored.Labelling), options, who(), body.stored_model)


@routes.post("/labellings/<int:id>/learn", ANALYST, Job, 202)
def learn_labels(path: ById, body: Teaching) -> Any:
    """Make a model that has learned the labels."""
    options = LearnOptions(**body.model_dump(exclude={"model"}))
    return labelling.start_teaching(path.find(stored.Labelling), options, who(), body.stored_model)


@routes.delete("/labellings/<int:id>", ANALYST)
def delete_labelling(path: ById) -> None:
    """Delete a labelling and its labels."""
    labelling.delete_labelling(path.find(stored.Labelling), who())
