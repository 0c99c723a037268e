"""Candidates: models trained again with verdicts, and how they compare with the one that they would replace."""

from collections.abc import Sequence

import sqlalchemy as sa
from pydantic import BaseModel

from app.adaptation.verdicts import ticked
from app.jobs import queue
from app.store import site
from app.store.database import db
from app.store.models import derivation_of
from app.store.tables import Job, StoredModel
from app.store.tables.models import Derivation
from ml.adaptation.comparison import ClassComparison
from ml.errors import InputError

LISTED = 10


class Holdout(BaseModel):
    title: str
    classes: list[ClassComparison]


class ReplayedIncident(BaseModel):
    """An incident that only one of the two models raises."""

    title: str
    severity: str
    flows: int
    incident_id: int | None = None
    verdict: str | None = None
    """The verdict of a stored incident that shares some of its flows, if there is one."""


class ReplayComparison(BaseModel):
    name: str
    flows: int
    before: int
    after: int
    """How many incidents each model raises."""
    gained_count: int
    lost_count: int
    gained: list[ReplayedIncident]
    lost: list[ReplayedIncident]
    """The first few of each, judged ones first."""


class ModelChange(BaseModel):
    method: str
    """How the candidate was trained, in a sentence or two."""
    holdouts: list[Holdout]
    replays: list[ReplayComparison]

    @property
    def regressions(self) -> list[str]:
        """The classes that got worse, and the confirmed incidents that would be lost."""
        classes = [row.name for holdout in self.holdouts for row in holdout.classes if row.regressed]
        lost = [each.title for replay in self.replays for each in replay.lost if each.verdict == "true positive"]
        return list(dict.fromkeys([*classes, *lost]))


def incumbent(model: StoredModel | None = None) -> StoredModel:
    if model := model or site.active_model():
        return model
    raise InputError("There is no active model; train one, or learn a baseline from your own traffic.")


def start_candidate(model: StoredModel | None, user: str) -> Job:
    """Train a candidate to replace a model, by default the active one, with every ticked verdict."""
    model = incumbent(model)
    if not ticked(model):
        raise InputError("There is no verdict to learn from; mark incidents as true or false positives first.")
    return queue.submit("candidate", f"Train a candidate to replace {model.name}", user, model=model)


def comparison_of(model: StoredModel) -> ModelChange | None:
    made = derivation_of(model)
    return ModelChange.model_validate(made.comparison) if made and made.step == "candidate" else None


def latest_candidates() -> Sequence[Derivation]:
    query = sa.select(Derivation).filter_by(step="candidate").order_by(Derivation.model_id.desc())
    return db.session.scalars(query.limit(LISTED)).all()
