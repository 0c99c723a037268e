from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, send_file, url_for

from app import forms
from app.accounts.access import ANALYST, VIEWER, allow, who
from app.dashboard.dash_app import dash_page
from app.jobs import queue
from app.store import files, site
from app.store import models as store
from app.store.database import db
from app.store.datasets import flow_schema, ready_datasets
from app.store.tables import Dataset, Job, Sensor, StoredModel
from ml.errors import InputError
from ml.flows.table import BENIGN
from ml.model_file import MOST_BYTES, SUFFIX
from ml.options import SelectOptions, TrainOptions
from ml.recipes import RECIPES

pages = Blueprint("models", __name__, url_prefix="/models")


@pages.get("")
@allow(VIEWER)
def index() -> str:
    return render_template("models/index.html", models=store.all_models(), active=site.active_model())


@pages.get("/<int:model_id>")
@allow(VIEWER)
def show(model_id: int) -> str:
    model = db.get_or_404(StoredModel, model_id)
    labelled = [dataset for dataset in ready_datasets() if dataset.is_labelled and not _refusal(model, dataset)]
    return dash_page("models/show.html", model=model, active=site.active_model(), labelled=labelled)


@pages.route("/train", methods=["GET", "POST"], defaults={"kind": "train"})
@pages.route("/select", methods=["GET", "POST"], defaults={"kind": "select"})
@allow(ANALYST)
def fit(kind: str) -> Any:
    """The forms for training and for feature selection."""
    model = TrainOptions if kind == "train" else SelectOptions
    datasets = [dataset for dataset in ready_datasets() if dataset.is_labelled or kind == "train"]
    datasets.sort(key=lambda dataset: not dataset.is_labelled)
    dataset, problem = _chosen(datasets), None
    if request.method == "POST":
        try:
            if dataset is None:
                raise InputError("Choose a dataset from the list.")
            options = forms.options_from_form(model, **_picked_columns())
        except InputError as error:
            problem = str(error)
        else:
            title = f"Train {options.recipe} on" if isinstance(options, TrainOptions) else "Select features of"
            job = queue.submit(kind, f"{title} {dataset.name}", who(), dataset=dataset, request=options.model_dump())
            return redirect(url_for("jobs.show", job_id=job.id))
    selections = sa.select(Job).filter_by(kind="select", state="done", dataset_id=dataset and dataset.id)
    page = render_template(
        "models/fit.html",
        kind=kind,
        options=model,
        datasets=datasets,
        dataset=dataset,
        attacks=dataset
        and sorted(name for name, group in dataset.receipt["groups"].items() if group not in (BENIGN, None)),
        selections=db.session.scalars(selections.order_by(Job.id.desc())).all(),
        recipes=RECIPES,
        problem=problem,
    )
    return page, 400 if problem else 200


@pages.route("/score", methods=["GET", "POST"])
@allow(ANALYST)
def score() -> Any:
    datasets = ready_datasets()
    dataset = _chosen(datasets)
    if request.method == "POST":
        model = db.get_or_404(StoredModel, request.form.get("model", type=int)) if request.form.get("model") else None
        return _apply("score", dataset, model)
    models = {model: _refusal(model, dataset) for model in store.all_models()} if dataset else {}
    wanted = request.args.get("model", type=int) or site.preference("active model")
    fitting = sorted((model for model in models if not models[model]), key=lambda model: model.id != wanted)
    return render_template(
        "models/score.html",
        datasets=datasets,
        dataset=dataset,
        models=models,
        chosen=next(iter(fitting), None),
        has_hosts=dataset and {"time", "src_ip", "dst_ip"} <= set(flow_schema(dataset).names),
    )


@pages.post("/<int:model_id>/evaluate")
@allow(ANALYST)
def evaluate(model_id: int) -> Any:
    return _apply("evaluate", _chosen(ready_datasets()), db.get_or_404(StoredModel, model_id))


@pages.get("/<int:model_id>/download")
@allow(VIEWER)
def download(model_id: int) -> Any:
    model = db.get_or_404(StoredModel, model_id)
    name = forms.file_name(model.name + SUFFIX)
    return send_file(files.path_of(model.file), "application/octet-stream", as_attachment=True, download_name=name)


@pages.put("/upload")
@allow(ANALYST)
def upload() -> dict[str, str]:
    folder, name = files.new_name("uploads"), forms.file_name(request.args["name"])
    files.path_of(folder).mkdir()
    try:
        forms.receive(files.path_of(folder) / name, MOST_BYTES)
    except Exception:
        files.remove(folder)
        raise
    site.audit(who(), "uploaded a model", name)
    job = queue.submit("import_model", f"Import {name}", who(), request={"folder": folder})
    return {"next": url_for("jobs.show", job_id=job.id)}


@pages.post("/<int:model_id>/activate")
@allow(ANALYST)
def activate(model_id: int) -> Any:
    model = db.get_or_404(StoredModel, model_id)
    site.prefer("active model", model.id)
    site.audit(who(), "made a model active", model.name)
    db.session.commit()
    return redirect(url_for(".show", model_id=model.id))


@pages.post("/<int:model_id>/rename")
@allow(ANALYST)
def rename(model_id: int) -> Any:
    db.get_or_404(StoredModel, model_id).name = forms.name_from_form()
    db.session.commit()
    return redirect(url_for(".show", model_id=model_id))


@pages.post("/<int:model_id>/delete")
@allow(ANALYST)
def delete(model_id: int) -> Any:
    model = db.get_or_404(StoredModel, model_id)
    if sensor := db.session.scalar(sa.select(Sensor).filter_by(model_id=model.id, wanted=True)):
        raise InputError(f"The sensor on {sensor.interface} uses this model; give it another one first.")
    queue.cancel(Job.model_id == model.id)
    site.audit(who(), "deleted a model", model.name)
    store.delete_model(model)
    flash(f"Deleted {model.name}. The incidents that it raised stay.", "success")
    return redirect(url_for(".index"))


def _chosen(datasets: Any) -> Dataset | None:
    """The dataset that the request names or, when a form first opens, the newest."""
    wanted = request.values.get("dataset", type=int)
    unnamed = wanted is None and request.method == "GET"
    return next((dataset for dataset in datasets if unnamed or dataset.id == wanted), None)


def _picked_columns() -> dict[str, Any]:
    """A selection job's features, with the options that made its split: another split would test on its rows."""
    if not (job_id := request.form.get("selection", type=int)):
        return {}
    job = db.first_or_404(sa.select(Job).filter_by(id=job_id, kind="select", state="done"))
    split = {name: value for name, value in job.request.items() if name not in ("selector", "keep")}
    return split | {"columns": job.result["selection"]["kept"]}


def _refusal(model: StoredModel, dataset: Dataset) -> str | None:
    return store.refusal(model, None if dataset.is_capture else flow_schema(dataset))


def _apply(kind: str, dataset: Dataset | None, model: StoredModel | None) -> Any:
    if dataset is None:
        raise InputError("Choose a dataset that has been read.")
    if model and (reason := _refusal(model, dataset)):
        raise InputError(reason)
    title = f"{kind.capitalize()} {dataset.name}" + (f" with {model.name}" if model else "")
    job = queue.submit(kind, title, who(), dataset=dataset, model=model, request={"behaviours_only": model is None})
    return redirect(url_for("jobs.show", job_id=job.id))
