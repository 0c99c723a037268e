"""Checks an uploaded model file, in a process that can crash without harm, and adds it."""

import shutil

from app.store import files
from app.store.database import db
from app.store.models import add_model, model_named
from app.store.tables.models import Derivation
from ml.errors import InputError
from ml.models.archive import SUFFIX, load_model, load_report
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    folder = attempt.job.request["folder"]
    upload = next(map(files.path_of, files.listed(folder)), None)
    if upload is None:
        raise InputError("The uploaded file is no longer here; upload it again.")
    attempt.stage("Checking the model", 1.0)
    try:
        manifest, report = load_model(upload).manifest, load_report(upload)
    except InputError:
        files.remove(folder)
        raise
    copy = shutil.copyfile(upload, attempt.scratch / f"model{SUFFIX}")
    with attempt.finishing() as result:
        name = upload.stem + ", imported" * (model_named(upload.stem) is not None)
        result["model"] = add_model(name, copy, manifest, report, trained=False).id
        db.session.add(Derivation(model_id=result["model"], step="import", user=attempt.job.user))
    files.remove(folder)
