from typing import Annotated, Any

import sqlalchemy as sa
from flask import Response, abort
from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.adaptation import actions, budget, candidates, drift, labelling, pages, verdicts
from app.adaptation.traffic import TrafficSource
from app.api.incidents import ApiIncident
from app.api.jobs import ApiJob
from app.api.routing import Routes
from app.api.schemas import ApiRecord, ApiSchema, ById, Page, Paging
from app.models import promotion
from app.store import site, tables
from app.store.daily_budget import MOST_BUDGET, daily_budget, set_daily_budget
from app.store.database import db
from app.store.tables import models as stored
from app.triage.search import Id
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions

routes = Routes("Learning")


class ApiLabelling(ApiRecord):
    name: str
    model_id: int | None
    run_id: int | None


class ProposedFlow(ApiSchema):
    position: int
    round: int
    label: str | None
    columns: dict[str, Any]


class RecalibrationRequest(BaseModel):
    traffic: TrafficSource
    options: RecalibrateOptions = RecalibrateOptions()


class BaselineRequest(BaseModel):
    traffic: TrafficSource
    options: LearnOptions = LearnOptions()


class ProposalRequest(BaseModel):
    traffic: TrafficSource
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


class LabelTrainingRequest(LearnOptions, WithModel):
    pass


@routes.post("/models/baseline", ANALYST, ApiJob, 202)
def learn_baseline(body: RecalibrationRequest) -> Any:
    """Learn what is normal from your own traffic, with no labels."""
    return actions.start_baseline(body.traffic, body.options, who())


@routes.post("/models/<int:id>/recalibrate", ANALYST, ApiJob, 202)
def recalibrate(path: ById, body: RecalibrationRequest) -> Any:
    """Make a copy of a model with thresholds from your own traffic."""
    return actions.start_recalibration(path.find(tables.StoredModel), body.traffic, body.options, who())


@routes.post("/models/<int:id>/learn", ANALYST, ApiJob, 202)
def learn(path: ById, body: BaselineRequest) -> Any:
    """Make a model that has also learned a labelled dataset of yours."""
    return actions.start_learning(path.find(tables.StoredModel), body.traffic, body.options, who())


@routes.post("/models/<int:id>/labellings", ANALYST, ApiJob, 202)
def start_labelling(path: ById, body: ProposalRequest) -> Any:
    """Have flows proposed for labels. The job's result names the labelling."""
    return actions.start_labelling(path.find(tables.StoredModel), body.traffic, body.options, who())


@routes.get("/labellings", VIEWER, Page[ApiLabelling])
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


@routes.post("/labellings/<int:id>/rounds", ANALYST, ApiJob, 202)
def propose_more(path: ById, body: NextRound) -> Any:
    """Have another round of flows proposed."""
    options = ProposeOptions(**body.model_dump(exclude={"model"}))
    return labelling.start_next_round(path.find(stored.Labelling), options, who(), body.stored_model)


@routes.post("/labellings/<int:id>/learn", ANALYST, ApiJob, 202)
def learn_labels(path: ById, body: LabelTrainingRequest) -> Any:
    """Make a model that has learned the labels."""
    options = LearnOptions(**body.model_dump(exclude={"model"}))
    return labelling.start_label_training(path.find(stored.Labelling), options, who(), body.stored_model)


@routes.delete("/labellings/<int:id>", ANALYST)
def delete_labelling(path: ById) -> None:
    """Delete a labelling and its labels."""
    labelling.delete_labelling(path.find(stored.Labelling), who())


class ReviewedIncident(ApiSchema):
    incident: ApiIncident
    used: bool = Field(description="Whether a candidate learns from its verdict.")


class CandidateComparison(candidates.ModelChange):
    pass


class BudgetPreview(budget.BudgetEstimate):
    pass


class ApiPromotion(ApiRecord):
    user: str
    model_id: int | None
    model_name: str
    previous_id: int | None
    previous_name: str
    rolled_back_by: str | None


class ApiDrift(ApiSchema):
    checked: AwareDatetime
    summary: str
    drifted: bool
    since: AwareDatetime | None
    findings: dict[str, Any] = Field(description="How far each feature has moved. Empty if the summary says why not.")


class ChosenVerdicts(BaseModel):
    use: list[Id] = Field([], max_length=verdicts.MOST_INCIDENTS, description="Incidents' ids, as is `leave`.")
    leave: list[Id] = Field([], max_length=verdicts.MOST_INCIDENTS)


class DailyBudget(BaseModel):
    incidents_a_day: int | None = Field(ge=1, le=MOST_BUDGET, description="Null is no limit.")


class BudgetQuery(budget.BudgetOptions):
    model: Id | None = Field(None, description="The active one, if unset.")


class FalseAlarms(BaseModel):
    false_alarms: float = Field(gt=0, lt=1, description="0.01 is one benign flow in a hundred.")


@routes.get("/models/<int:id>/verdicts", VIEWER, Page[ReviewedIncident])
def list_verdicts(path: ById, query: Paging) -> Any:
    """The verdicts that a candidate to replace this model could learn from."""
    incidents, left = verdicts.reviewed(path.find(tables.StoredModel)), verdicts.unticked_ids()
    return query.of([{"incident": each, "used": each.id not in left} for each in incidents])


@routes.patch("/verdicts", ANALYST)
def choose_verdicts(body: ChosenVerdicts) -> None:
    """Keep verdicts out of training, or let them back in."""
    verdicts.choose_verdicts(body.use, body.leave, who())


@routes.post("/models/<int:id>/candidates", ANALYST, ApiJob, 202)
def train_candidate(path: ById) -> Any:
    """Train a candidate to replace a model. The job's result names it."""
    return candidates.start_candidate(path.find(tables.StoredModel), who())


@routes.get("/models/<int:id>/comparison", VIEWER, CandidateComparison)
def compare_candidate(path: ById) -> Any:
    """A candidate against the model that it would replace."""
    return candidates.comparison_of(path.find(tables.StoredModel)) or abort(404)


@routes.post("/models/<int:id>/promote", ANALYST, ApiPromotion, 201)
def promote(path: ById) -> Any:
    """Put a model in the place of the one that it was made from."""
    return promotion.promote(path.find(tables.StoredModel), who())


@routes.get("/promotions", VIEWER, Page[ApiPromotion])
def list_promotions(query: Paging) -> Any:
    """The promotions, the latest first."""
    return query.of(sa.select(stored.Promotion).order_by(stored.Promotion.id.desc()))


@routes.post("/promotions/<int:id>/roll-back", ANALYST, ApiPromotion)
def roll_back(path: ById) -> Any:
    """Put the previous model back."""
    promotion.roll_back(undone := path.find(stored.Promotion), who())
    return undone


@routes.get("/budget", VIEWER, DailyBudget)
def get_budget() -> Any:
    """How many incidents a day the queue admits."""
    return {"incidents_a_day": daily_budget()}


@routes.put("/budget", ANALYST, DailyBudget)
def set_budget(body: DailyBudget) -> Any:
    """Change how many incidents a day the queue admits."""
    set_daily_budget(body.incidents_a_day, who())
    return body


@routes.get("/budget/preview", VIEWER, BudgetPreview)
def preview_budget(query: BudgetQuery) -> Any:
    """What a number of incidents a day, or a false-alarm rate, would cost."""
    return budget.preview(db.get_or_404(tables.StoredModel, query.model) if query.model else site.active_model(), query)


@routes.post("/models/<int:id>/budget", ANALYST, ApiJob, 202)
def change_false_alarms(path: ById, body: FalseAlarms) -> Any:
    """Make a copy of a model with another false-alarm rate, which takes its place if it is in use."""
    return budget.start_budget_change(path.find(tables.StoredModel), body.false_alarms, who())


@routes.get("/runs/<int:id>/drift", VIEWER, ApiDrift)
def get_drift(path: ById) -> Any:
    """The latest measurement of a run's drift."""
    return drift.drift_of(path.find(tables.Run)) or abort(404)


@routes.post("/runs/<int:id>/drift", ANALYST, ApiJob, 202)
def measure_drift(path: ById) -> Any:
    """Measure a run's drift now."""
    return drift.start_drift(path.find(tables.Run), who())
