"""Stored studies, comparisons of models, and their files."""

import io
import zipfile
from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa
from flask import Response, abort, send_file

from app.jobs import queue
from app.store import files
from app.store.database import db
from app.store.datasets import ready_datasets
from app.store.tables import Dataset, Job, StoredModel
from app.studies.exports import exports
from ml.errors import InputError
from ml.studies import STUDIES
from ml.studies.options import StudyOptions
from ml.studies.result import StudyReport

ARCHIVE = "all.zip"
MOST_MODELS = 8


def all_studies() -> sa.Select[Job]:
    return sa.select(Job).filter_by(kind="study").order_by(Job.id.desc())


def study_or_404(job_id: int) -> Job:
    return db.one_or_404(all_studies().filter_by(id=job_id))


def result_of(job: Job) -> StudyReport:
    if "file" not in job.result:
        abort(404)
    return StudyReport.model_validate_json(files.path_of(job.result["file"]).read_bytes())


def models_to_compare(ids: Sequence[int]) -> list[StoredModel]:
    ids = list(dict.fromkeys(ids))
    if len(ids) > MOST_MODELS:
        raise InputError(f"At most {MOST_MODELS} models fit side by side, and {len(ids)} were chosen.")
    return [db.get_or_404(StoredModel, model_id) for model_id in ids]


def download(result: StudyReport, name: str, prefix: str) -> Response:
    makers, file = exports(result), io.BytesIO()
    if name == ARCHIVE:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, make in makers.items():
                archive.writestr(f"{prefix}/{member}", make())
    else:
        file.write(makers[name]() if name in makers else abort(404))
    file.seek(0)
    return send_file(file, as_attachment=True, download_name=f"{prefix}-{name}")


def add_study(name: str, options: StudyOptions, sources: dict[str, list[int]], dataset: Dataset, user: str) -> Job:
    """Add a study's job to the current transaction. `sources` gives the ids of other datasets by their role."""
    wanted = {"study": name, "options": options.model_dump(), "sources": sources, "folder": files.new_name("studies")}
    return queue.add_job(
        "study", f"{STUDIES[name].title} study on {dataset.name}", user, dataset=dataset, request=wanted
    )


def start_study(
    name: str, options: StudyOptions, dataset_id: int | None, sources: Mapping[str, Collection[int]], user: str
) -> Job:
    datasets, roles = ready_datasets(), STUDIES[name].sources
    dataset = next((each for each in datasets if each.id == dataset_id), None)
    if not (dataset and dataset.is_labelled):
        raise InputError("Choose a dataset that has labels.")
    fitting = {role: [each.id for each in candidates(role, datasets, dataset)] for role in roles}
    for role, ids in sources.items():
        if unfit := set(ids) - set(fitting.get(role, ())):
            raise InputError(f"Dataset {min(unfit)} cannot be this study's {role}.")
    chosen = {role: [each for each in fitting[role] if each in sources.get(role, ())] for role in roles}
    if chosen and not any(chosen.values()):
        raise InputError(f"This study also needs something to test on; choose it under {' or '.join(chosen)}.")
    job = add_study(name, options, chosen, dataset, user)
    db.session.commit()
    return job


def candidates(role: str, datasets: Sequence[Dataset], own: Dataset | None) -> list[Dataset]:
    """The datasets that could be a study's source in a role."""
    return [each for each in datasets if each != own and (each.is_labelled if role == "target" else each.is_capture)]
