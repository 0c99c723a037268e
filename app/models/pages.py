from typing import Any

import sqlalchemy as sa
from flask import Blueprint, abort, flash, redirect, render_template, request, send_file, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts import generated_domains as domain_charts
from app.charts.dash_components import dash_page
from app.jobs.pages import to_job
from app.models import actions, deleting
from app.models.promotion import replaced_by
from app.models.suspect_flows import flows_in, suspects_of, training_dataset
from app.store import files, site
from app.store import models as store
from app.store.database import db, take_lock
from app.store.datasets import flow_schema, ready_datasets
from app.store.tables import Dataset, Job, StoredModel
from app.web import forms
from app.web.concurrent_edits import renamed
from app.web.flow_fields import field_sections
from ml.detection.generated_names.labels import chosen_label
from ml.detection.generated_names.scoring import character_attention, evaluation, name_scores
from ml.errors import InputError
from ml.flows.table import BENIGN, HOST_AND_TIME
from ml.models.archive import SUFFIX
from ml.models.recipes import RECIPES
from ml.models.safety import MAX_BYTES
from ml.models.train_options import SelectOptions, TrainOptions

pages = Blueprint("models", __name__, url_prefix="/models")
MOST_NAMES = 8


@pages.get("")
@allow(VIEWER)
def index() -> str:
    models, active = store.all_models(), site.active_model()
    return render_template("models/index.html", models=models, active=active, imported=store.imported_ids())


@pages.get("/<int:model_id>")
@allow(VIEWER)
def show(model_id: int) -> str:
    model = db.get_or_404(StoredModel, model_id)
    labelled = [dataset for dataset in ready_datasets() if dataset.is_labelled and not actions.refusal(model, dataset)]
    made, suspects = store.derivation_of(model), suspects_of(model)
    rows = [suspect.row for suspect in suspects.listed]
    return dash_page(
        "models/show.html",
        model=model,
        active=site.active_model(),
        labelled=labelled,
        made=made,
        replaces=replaced_by(model),
        successor=deleting.active_after(model),
        consequences=deleting.consequences(model),
        suspects=suspects,
        suspect_fields=flows_in(training_dataset(model), rows, ("time", "src_ip", "dst_ip", "dst_port")),
    )


@pages.get("/<int:model_id>/review/<int:row>")
@allow(VIEWER)
def suspect_flow(model_id: int, row: int) -> str:
    model = db.get_or_404(StoredModel, model_id)
    suspect = next((each for each in suspects_of(model).listed if each.row == row), None) or abort(404)
    flow = flows_in(dataset := training_dataset(model), [row]).get(row) or abort(404)
    shown = {"model": model, "dataset": dataset, "suspect": suspect, "flow": flow, "sections": field_sections(flow)}
    return render_template("models/suspect_flow.html", **shown)


@pages.get("/generated-domains")
@allow(VIEWER)
def generated_domains() -> str:
    shown = {"evaluation": evaluation(), "charts": domain_charts, "names": _scored_names()}
    return render_template("models/generated_domains.html", **shown)


@pages.get("/generated-domains/attention")
@allow(VIEWER)
def name_attention() -> str:
    return render_template("models/name_attention.html", names=_scored_names())


def _scored_names() -> list[tuple[str, float, list[tuple[str, float]]]]:
    """For each name in the query: what follows its chosen label, its score, and the attention over that label."""
    names = request.args.getlist("name")[:MOST_NAMES]
    rests = [chosen.domain[len(chosen.label) :] if (chosen := chosen_label(name)) else name for name in names]
    return list(zip(rests, name_scores(names).tolist(), map(character_attention, names), strict=True))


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
            selection = request.form.get("selection", type=int)
            options = forms.options_from_form(model, **(actions.selected_options(selection) if selection else {}))
            if isinstance(options, TrainOptions):
                return to_job(actions.start_training(dataset, options, who()))
            return to_job(actions.start_selection(dataset, options, who()))
        except InputError as error:
            problem = str(error)
    # The form is shown again even if its dataset has been deleted, so that its options are not lost.
    dataset = dataset or next(iter(datasets), None)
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
        return to_job(actions.start_scoring(dataset, named_model(), who()))
    dataset = dataset or next(iter(datasets), None)
    wanted = request.args.get("model", type=int) or site.preference("active model")
    offered = store.all_models(db.session.get(StoredModel, wanted or 0))
    models = {model: actions.refusal(model, dataset) for model in offered} if dataset else {}
    fitting = sorted((model for model in models if not models[model]), key=lambda model: model.id != wanted)
    return render_template(
        "models/score.html",
        datasets=datasets,
        dataset=dataset,
        models=models,
        chosen=next(iter(fitting), None),
        has_hosts=dataset and set(HOST_AND_TIME) <= set(flow_schema(dataset).names),
    )


@pages.post("/<int:model_id>/evaluate")
@allow(ANALYST)
def evaluate(model_id: int) -> Any:
    return to_job(actions.start_evaluation(_chosen(ready_datasets()), db.get_or_404(StoredModel, model_id), who()))


@pages.get("/<int:model_id>/download")
@allow(VIEWER)
def download(model_id: int) -> Any:
    model = db.get_or_404(StoredModel, model_id)
    name = forms.file_name(model.name + SUFFIX)
    return send_file(files.path_of(model.file), "application/octet-stream", as_attachment=True, download_name=name)


@pages.put("/upload")
@allow(ANALYST)
def upload() -> dict[str, str]:
    job = actions.start_import(request.args["name"], lambda path: forms.receive(path, MAX_BYTES), who())
    return {"next": url_for("jobs.show", job_id=job.id)}


@pages.post("/<int:model_id>/activate")
@allow(ANALYST)
def activate(model_id: int) -> Any:
    actions.activate(db.get_or_404(StoredModel, model_id), who())
    return redirect(url_for(".show", model_id=model_id))


@pages.post("/<int:model_id>/rename")
@allow(ANALYST)
def rename(model_id: int) -> Any:
    take_lock(store.LOCK)
    model = db.get_or_404(StoredModel, model_id)
    actions.rename(model, renamed(model.name), who())
    return redirect(url_for(".show", model_id=model_id))


@pages.post("/<int:model_id>/delete")
@allow(ANALYST)
def delete(model_id: int) -> Any:
    model = db.get_or_404(StoredModel, model_id)
    deleting.delete(model, who(), request.args.get("successor", type=int))
    state = f"The active model is {active.name}" if (active := site.active_model()) else "No model is active"
    flash(f"Deleted {model.name}. The incidents that it raised stay. {state}.", "success")
    return redirect(url_for(".index"))


def named_model() -> StoredModel | None:
    """The model that the request names, if it names one. A form is refused so that it can be corrected."""
    if not request.values.get("model"):
        return None
    if model := db.session.get(StoredModel, request.values.get("model", 0, int)):
        return model
    if request.method == "POST":
        raise InputError("That model has been deleted; choose another.")
    return abort(404)


def _chosen(datasets: Any) -> Dataset | None:
    """The dataset that the request names, if it is among these."""
    return next((dataset for dataset in datasets if dataset.id == request.values.get("dataset", type=int)), None)
