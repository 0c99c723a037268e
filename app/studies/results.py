"""Stored studies, comparisons of models, and their files."""

import io
import zipfile
from collections.abc import Sequence

import sqlalchemy as sa
from flask import Response, abort, send_file

from app.store import files
from app.store.database import db
from app.store.tables import Job, StoredModel
from app.studies.exports import exports
from ml.errors import InputError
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
