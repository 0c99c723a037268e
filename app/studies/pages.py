import io
import zipfile
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, abort, redirect, render_template, request, send_file, url_for

from app import forms
from app.accounts.access import ANALYST, VIEWER, allow, who
from app.jobs import queue
from app.store import files
from app.store.database import db
from app.store.datasets import ready_datasets
from app.store.models import all_models
from app.store.tables import Dataset, Job, Run, StoredModel
from app.studies.cells import cell_parts, settings_text
from app.studies.charts import page_chart
from app.studies.comparison import comparison, same_test_part, shared_evaluations
from app.studies.exports import exports, stems
from app.studies.requests import add_study
from ml.errors import InputError
from ml.evaluation.studies import STUDIES
from ml.evaluation.studies.options import options_for
from ml.evaluation.studies.result import Result
from ml.flows.table import BENIGN

pages = Blueprint("studies", __name__, url_prefix="/studies")
for function in (cell_parts, settings_text, page_chart, stems):
    pages.add_app_template_global(function)
ARCHIVE = "all.zip"
MOST_MODELS = 8


@pages.get("")
@allow(VIEWER)
def index(problem: str | None = None) -> str:
    name, datasets = _study(), ready_datasets()
    labelled = [dataset for dataset in datasets if dataset.is_labelled]
    dataset = next((each for each in labelled if each.id == request.values.get("dataset", type=int)), None)
    dataset = dataset or next(iter(labelled), None)
    groups = dataset.receipt["groups"] if dataset else {}
    jobs = sa.select(Job).filter_by(kind="study").order_by(Job.id.desc())
    return render_template(
        "studies/index.html",
        page=db.paginate(jobs, per_page=forms.PAGE_SIZE, error_out=False),
        studies=STUDIES,
        name=name,
        options=options_for(name),
        datasets=labelled,
        dataset=dataset,
        attacks=sorted(label for label, group in groups.items() if group not in (BENIGN, None)),
        sources={role: _candidates(role, datasets, dataset) for role in STUDIES[name].sources},
        problem=problem,
    )


@pages.post("")
@allow(ANALYST)
def start() -> Any:
    name, datasets = _study(), ready_datasets()
    try:
        dataset = next((each for each in datasets if each.id == request.form.get("dataset", type=int)), None)
        if not (dataset and dataset.is_labelled):
            raise InputError("Choose a dataset that has labels.")
        options = forms.options_from_form(options_for(name))
        sources = {
            role: [
                each.id for each in _candidates(role, datasets, dataset) if each.id in request.form.getlist(role, int)
            ]
            for role in STUDIES[name].sources
        }
        if sources and not any(sources.values()):
            raise InputError(f"This study also needs something to test on; choose it under {' or '.join(sources)}.")
    except InputError as error:
        return index(str(error)), 400
    job = add_study(name, options, sources, dataset, who())
    db.session.commit()
    queue.wake(job.id)
    return redirect(url_for("jobs.show", job_id=job.id))


@pages.get("/<int:job_id>")
@allow(VIEWER)
def show(job_id: int) -> Any:
    job = _job(job_id)
    if job.state != "done":
        return redirect(url_for("jobs.show", job_id=job_id))
    return render_template("studies/show.html", job=job, result=_result(job), study=STUDIES[job.request["study"]])


@pages.get("/<int:job_id>/<name>")
@allow(VIEWER)
def export(job_id: int, name: str) -> Any:
    return _download(_result(_job(job_id)), name, f"study-{job_id}")


@pages.get("/compare")
@allow(VIEWER)
def compare() -> Any:
    ids = list(dict.fromkeys(request.args.getlist("model", int)))
    if len(ids) > MOST_MODELS:
        raise InputError(f"At most {MOST_MODELS} models fit side by side, and {len(ids)} were chosen.")
    models = [db.get_or_404(StoredModel, model_id) for model_id in ids]
    shared = shared_evaluations(models) if len(models) > 1 else {}
    dataset = _rows_from(models, shared)
    result = comparison(models, shared[dataset] if dataset else None) if len(models) > 1 else None
    if result and "export" in request.args:
        return _download(result, request.args["export"], "models")
    return render_template(
        "studies/compare.html",
        models=[*models, *(model for model in all_models() if model not in models)],
        chosen=ids,
        shared=list(shared),
        dataset=dataset,
        differ=result and not dataset and not same_test_part(models),
        result=result,
    )


def _study() -> str:
    name = request.values.get("study", next(iter(STUDIES)))
    return name if name in STUDIES else abort(404)


def _candidates(role: str, datasets: Sequence[Dataset], own: Dataset | None) -> list[Dataset]:
    return [each for each in datasets if each != own and (each.is_labelled if role == "target" else each.is_capture)]


def _rows_from(models: Sequence[StoredModel], shared: dict[Dataset, list[Run]]) -> Dataset | None:
    """The dataset asked for. If none was, and the models' own test parts differ, one that they share."""
    if "rows" in request.args:
        return next((each for each in shared if each.id == request.args.get("rows", type=int)), None)
    return None if same_test_part(models) else next(iter(shared), None)


def _job(job_id: int) -> Job:
    return db.one_or_404(sa.select(Job).filter_by(id=job_id, kind="study"))


def _result(job: Job) -> Result:
    if "file" not in job.result:
        abort(404)
    return Result.model_validate_json(files.path_of(job.result["file"]).read_bytes())


def _download(result: Result, name: str, prefix: str) -> Any:
    makers, file = exports(result), io.BytesIO()
    if name == ARCHIVE:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, make in makers.items():
                archive.writestr(f"{prefix}/{member}", make())
    else:
        file.write(makers[name]() if name in makers else abort(404))
    file.seek(0)
    return send_file(file, as_attachment=True, download_name=f"{prefix}-{name}")
