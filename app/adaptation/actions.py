"""Asking for a model to be adapted, and keeping the new model that comes of it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from app.adaptation.traffic import TrafficSource
from app.jobs import queue
from app.models.actions import refusal
from app.store.database import db
from app.store.models import add_model
from app.store.tables import Dataset, Job, StoredModel
from app.store.tables.models import Derivation
from app.web.forms import LONGEST_NAME
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions
from ml.errors import InputError

if TYPE_CHECKING:
    from ml.adaptation.adapted_model import AdaptedModel

_SEPARATOR = ", then "


def start_recalibration(model: StoredModel, traffic: TrafficSource, options: RecalibrateOptions, user: str) -> Job:
    return _start("recalibrate", f"Recalibrate {model.name} on", model, traffic, options, user)


def start_baseline(traffic: TrafficSource, options: RecalibrateOptions, user: str) -> Job:
    """Train the site-baseline recipe."""
    return _start("baseline", "Learn a baseline from", None, traffic, options, user)


def start_labelling(model: StoredModel, traffic: TrafficSource, options: ProposeOptions, user: str) -> Job:
    """The job's result names the new `labelling`."""
    return _start("sample", "Propose flows to label from", model, traffic, options, user)


def start_learning(model: StoredModel, traffic: TrafficSource, options: LearnOptions, user: str) -> Job:
    """Learn from the labels that a dataset came with."""
    if not (isinstance(record := traffic.record, Dataset) and record.is_labelled):
        raise InputError(f"Choose a labelled dataset to learn from, or have flows of {traffic.name} proposed first.")
    return _start("learn", f"Teach {model.name} the labels of", model, traffic, options, user)


def add_derived(
    parent: StoredModel, file: Path, adapted: "AdaptedModel", step: str, words: str, user: str, **comparison: Any
) -> StoredModel:
    """Keep a saved model under the name of its first ancestor and of the step, in `words`, that made it."""
    name = f"{parent.name.split(_SEPARATOR)[0][: LONGEST_NAME // 2]}{_SEPARATOR}{words}"[: LONGEST_NAME - 15]
    stored = add_model(name, file, adapted.model.manifest, adapted.report, trained=False)
    stored.name = f"{name} (#{stored.id})"
    if adapted.parent_evaluation:
        comparison["parent"] = adapted.parent_evaluation.model_dump(mode="json")
    db.session.add(Derivation(model_id=stored.id, parent_id=parent.id, step=step, user=user, comparison=comparison))
    return stored


def _start(
    step: str, title: str, model: StoredModel | None, traffic: TrafficSource, options: BaseModel, user: str
) -> Job:
    dataset = record if isinstance(record := traffic.record, Dataset) else None
    if model and dataset and (reason := refusal(model, dataset)):
        raise InputError(reason)
    request = {"step": step, "traffic": traffic.model_dump(), "options": options.model_dump()}
    return queue.submit("adapt", f"{title} {traffic.name}", user, dataset=dataset, model=model, request=request)
