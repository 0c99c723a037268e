"""What a user can do with models. Pages and the API call these."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from app.jobs import queue
from app.store import files, site
from app.store import models as store
from app.store.database import db, take_lock
from app.store.datasets import flow_schema
from app.store.tables import Dataset, Job, StoredModel
from app.web import forms
from ml.errors import InputError
from ml.models.train_options import SelectOptions, TrainOptions


def start_training(dataset: Dataset | None, options: TrainOptions, user: str) -> Job:
    dataset = _ready(dataset)
    title = f"Train {options.recipe} on {dataset.name}"
    return queue.submit("train", title, user, dataset=dataset, request=options.model_dump())


def start_selection(dataset: Dataset | None, options: SelectOptions, user: str) -> Job:
    dataset = _ready(dataset)
    return queue.submit(
        "select", f"Select features of {dataset.name}", user, dataset=dataset, request=options.model_dump()
    )


def selected_options(job_id: int) -> dict[str, Any]:
    """A selection job's features, with the options that made its split: another split would test on its rows."""
    job = db.session.scalar(sa.select(Job).filter_by(id=job_id, kind="select", state="done"))
    if job is None:
        raise InputError(f"There is no finished selection job {job_id}; choose another.")
    split = {name: value for name, value in job.request.items() if name not in ("selector", "keep")}
    return split | {"columns": job.result["selection"]["kept"]}


def start_scoring(dataset: Dataset | None, model: StoredModel | None, user: str) -> Job:
    """With no model, only the behaviours are run."""
    return _apply("score", dataset, model, user)


def start_evaluation(dataset: Dataset | None, model: StoredModel, user: str) -> Job:
    return _apply("evaluate", dataset, model, user)


def start_import(name: str, receive: Callable[[Path], None], user: str) -> Job:
    """Store the model file that `receive` writes, and have a job check it."""
    folder, name = files.new_name("uploads"), forms.file_name(name)
    with files.storing(f"{folder}/{name}") as path:
        receive(path)
    site.audit(user, "uploaded a model", name)
    return queue.submit("import_model", f"Import {name}", user, request={"folder": folder})


def activate(model: StoredModel, user: str) -> None:
    """Make it the model for new captures and logs. Sensors keep theirs."""
    take_lock(store.LOCK)
    if model != site.active_model():
        store.make_active(model)
        site.audit(user, "made a model active", model.name)
    db.session.commit()


def rename(model: StoredModel, name: str, user: str) -> None:
    take_lock(store.LOCK)
    db.session.refresh(model)
    if (name := forms.checked_name(name)) != model.name:
        if store.model_named(name):
            raise InputError(f"Another model is named {name}; choose a name that tells them apart.")
        site.audit(user, "renamed a model", f"{model.name} to {name}")
        model.name = name
    db.session.commit()


def refusal(model: StoredModel, dataset: Dataset) -> str | None:
    """Why a model cannot score a dataset, or None if it can."""
    return store.refusal(model, None if dataset.is_capture else flow_schema(dataset))


def _ready(dataset: Dataset | None) -> Dataset:
    if dataset is None or dataset.state != "ready":
        raise InputError("Choose a dataset that has been read.")
    return dataset


def _apply(kind: str, dataset: Dataset | None, model: StoredModel | None, user: str) -> Job:
    dataset = _ready(dataset)
    if model and (reason := refusal(model, dataset)):
        raise InputError(reason)
    title = f"{kind.capitalize()} {dataset.name}" + (f" with {model.name}" if model else "")
    return queue.submit(kind, title, user, dataset=dataset, model=model, request={"behaviours_only": model is None})
