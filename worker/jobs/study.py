"""Runs a study. Its finished steps outlive the attempt, so a job that is retried or run again goes on from them."""

from app.store import files
from app.store.database import db
from app.store.datasets import flow_files
from app.store.tables import Dataset
from app.wording import source
from ml.errors import InputError
from ml.evaluation.studies.bench import Source, run_study
from ml.evaluation.studies.options import StudyOptions
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    request, file = attempt.job.request, attempt.scratch / "result.json"
    others = {
        role: [_source(db.session.get(Dataset, each)) for each in ids] for role, ids in request["sources"].items()
    }
    options, folder = StudyOptions(**request["options"]), files.path_of(request["folder"])
    found = run_study(request["study"], _source(attempt.dataset), others, options, folder, attempt)
    file.write_text(found.model_dump_json(), encoding="utf-8")
    with attempt.finishing() as result:
        result.update(study=True, file=files.keep(file, "studies"))
    files.remove(request["folder"])


def _source(dataset: Dataset | None) -> Source:
    if dataset is None:
        raise InputError("One of the study's datasets has been deleted; upload it again and start a new study.")
    return Source(source(dataset), flow_files(dataset))
