from typing import Any

import sqlalchemy as sa
from flask import abort
from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.api.incidents import Incident
from app.api.jobs import Job
from app.api.routing import Routes
from app.api.shapes import Answer, ById, Page, Paging, Record
from app.learning import budget, candidates, drift, promotion, verdicts
from app.store import site, tables
from app.store.admission import MOST_BUDGET, daily_budget, set_daily_budget
from app.store.database import db
from app.store.tables import models as stored
from app.triage.search import Id

routes = Routes("Learning")


class Reviewed(Answer):
    incident: Incident
    used: bool = Field(description="Whether a candidate learns from its verdict.")


class CandidateComparison(candidates.Comparison):
    pass


class BudgetPreview(budget.Preview):
    pass


class Promotion(Record):
    user: str
    model_id: int | None
    model_name: str
    previous_id: int | None
    previous_name: str
    rolled_back_by: str | None


class Drift(Answer):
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


class Foreseen(budget.BudgetOptions):
    model: Id | None = Field(None, description="The active one, if unset.")


class FalseAlarms(BaseModel):
    false_alarms: float = Field(gt=0, lt=1, description="0.01 is one benign flow in a hundred.")


@routes.get("/models/<int:id>/verdicts", VIEWER, Page[Reviewed])
def list_verdicts(path: ById, query: Paging) -> Any:
    """The verdicts that a candidate to replace this model could learn from."""
    incidents, left = verdicts.reviewed(path.find(tables.StoredModel)), verdicts.unticked_ids()
    return query.of([{"incident": each, "used": each.id not in left} for each in incidents])


@routes.patch("/verdicts", ANALYST)
def choose_verdicts(body: ChosenVerdicts) -> None:
    """Keep verdicts out of training, or let them back in."""
    verdicts.choose_verdicts(body.use, body.leave, who())


@routes.post("/models/<int:id>/candidates", ANALYST, Job, 202)
def train_candidate(path: ById) -> Any:
    """Train a candidate to replace a model. The job's result names it."""
    return candidates.start_candidate(path.find(tables.StoredModel), who())


@routes.get("/models/<int:id>/comparison", VIEWER, CandidateComparison)
def compare_candidate(path: ById) -> Any:
    """A candidate against the model that it would replace."""
    return candidates.comparison_of(path.find(tables.StoredModel)) or abort(404)


@routes.post("/models/<int:id>/promote", ANALYST, Promotion, 201)
def promote(path: ById) -> Any:
    """Put a model in the place of the one that it was made from."""
    return promotion.promote(path.find(tables.StoredModel), who())


@routes.get("/promotions", VIEWER, Page[Promotion])
def list_promotions(query: Paging) -> Any:
    """The promotions, the latest first."""
    return query.of(sa.select(stored.Promotion).order_by(stored.Promotion.id.desc()))


@routes.post("/promotions/<int:id>/roll-back", ANALYST, Promotion)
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
def preview_budget(query: Foreseen) -> Any:
    """What a number of incidents a day, or a false-alarm rate, would cost."""
    return budget.preview(db.get_or_404(tables.StoredModel, query.model) if query.model else site.active_model(), query)


@routes.post("/models/<int:id>/budget", ANALYST, Job, 202)
def change_false_alarms(path: ById, body: FalseAlarms) -> Any:
    """Make a copy of a model with another false-alarm rate, which takes its place if it is in use."""
    return budget.start_budget_change(path.find(tables.StoredModel), body.false_alarms, who())


@routes.get("/runs/<int:id>/drift", VIEWER, Drift)
def get_drift(path: ById) -> Any:
    """The latest measurement of a run's drift."""
    return drift.drift_of(path.find(tables.Run)) or abort(404)


@routes.post("/runs/<int:id>/drift", ANALYST, Job, 202)
def measure_drift(path: ById) -> Any:
    """Measure a run's drift now."""
    return drift.start_drift(path.find(tables.Run), who())
