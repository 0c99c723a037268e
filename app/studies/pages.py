from collections.abc import Sequence
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.store.database import db
from app.store.datasets import ready_datasets
from app.store.models import all_models
from app.store.tables import Dataset, Run, StoredModel
from app.studies.cell_text import cell_parts, settings_text
from app.studies.charts import page_chart
from app.studies.comparison import DIFFERENT, comparison, same_test_part, shared_evaluations
from app.studies.exports import stems
from app.studies.results import (
    all_studies,
    candidates,
    download,
    models_to_compare,
    result_of,
    start_study,
    study_or_404,
)
from app.web import forms
from ml.errors import InputError
from ml.flows.table import BENIGN
from ml.models.recipes import RECIPES
from ml.studies import STUDIES
from ml.studies.options import LABELLED, options_for

pages = Blueprint("studies", __name__, url_prefix="/studies")
for function in (cell_parts, settings_text, page_chart, stems):
    pages.add_app_template_global(function)


@pages.get("")
@allow(VIEWER)
def index(problem: str | None = None) -> str:
    name, datasets = _study(), ready_datasets()
    labelled = [dataset for dataset in datasets if dataset.is_labelled]
    dataset = next((each for each in labelled if each.id == request.values.get("dataset", type=int)), None)
    dataset = dataset or next(iter(labelled), None)
    groups = dataset.receipt["groups"] if dataset else {}
    return render_template(
        "studies/index.html",
        page=db.paginate(all_studies(), per_page=forms.PAGE_SIZE, error_out=False),
        studies=STUDIES,
        name=name,
        options=options_for(name),
        recipes={name: RECIPES[name] for name in LABELLED},
        datasets=labelled,
        dataset=dataset,
        attacks=sorted(label for label, group in groups.items() if group not in (BENIGN, None)),
        sources={role: candidates(role, datasets, dataset) for role in STUDIES[name].sources},
        problem=problem,
    )


@pages.post("")
@allow(ANALYST)
def start() -> Any:
    name = _study()
    sources = {role: request.form.getlist(role, int) for role in STUDIES[name].sources}
    try:
        options = forms.options_from_form(options_for(name))
        job = start_study(name, options, request.form.get("dataset", type=int), sources, who())
    except InputError as error:
        return index(str(error)), 400
    return redirect(url_for("jobs.show", job_id=job.id))


@pages.get("/<int:job_id>")
@allow(VIEWER)
def show(job_id: int) -> Any:
    job = study_or_404(job_id)
    if job.state != "done":
        return redirect(url_for("jobs.show", job_id=job_id))
    return render_template("studies/show.html", job=job, result=result_of(job), study=STUDIES[job.request["study"]])


@pages.get("/<int:job_id>/<name>")
@allow(VIEWER)
def export(job_id: int, name: str) -> Any:
    return download(result_of(study_or_404(job_id)), name, f"study-{job_id}")


@pages.get("/compare")
@allow(VIEWER)
def compare() -> Any:
    models = models_to_compare(request.args.getlist("model", int))
    shared = shared_evaluations(models) if len(models) > 1 else {}
    dataset = _rows_from(models, shared)
    result = comparison(models, shared[dataset] if dataset else None) if len(models) > 1 else None
    if result and "export" in request.args:
        return download(result, request.args["export"], "models")
    return render_template(
        "studies/compare.html",
        models=[*models, *(model for model in all_models() if model not in models)],
        chosen=[model.id for model in models],
        shared=list(shared),
        dataset=dataset,
        differ=result and DIFFERENT in result.protocol,
        result=result,
    )


def _study() -> str:
    name = request.values.get("study", next(iter(STUDIES)))
    return name if name in STUDIES else abort(404)


def _rows_from(models: Sequence[StoredModel], shared: dict[Dataset, list[Run]]) -> Dataset | None:
    """The dataset asked for. If none was, and the models' own test parts differ, one that they share."""
    if "rows" in request.args:
        return next((each for each in shared if each.id == request.args.get("rows", type=int)), None)
    return None if same_test_part(models) else next(iter(shared), None)
