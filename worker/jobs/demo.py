"""Fills every page from synthetic captures, through the same jobs that real data goes through."""

import shutil

from app.jobs.queue import add_job
from app.store.database import now
from app.store.datasets import adding_upload, new_dataset
from app.studies.results import add_study
from ml.demo import write_days
from ml.models.train_options import TrainOptions
from ml.studies.options import StudyOptions
from worker.attempt import Attempt

# One unanswered SYN looks like any other, so only its hosts' context tells a sweep from a flood or a lost packet.
TRAINING = TrainOptions(false_alarms=0.002, features="native+context", epochs=12)
STUDY = StudyOptions.model_validate({"recipes": ["trees"], "baselines": ["random-forest"], "folds": 2})


def run(attempt: Attempt) -> None:
    today, labelled = write_days(attempt.scratch, now(), attempt)
    user = attempt.job.user
    with attempt.finishing():
        capture = new_dataset("Today's capture (synthetic)", synthetic=True)
        flows = new_dataset("Yesterday's labelled flows (synthetic)", synthetic=True)
        for dataset, file in ((capture, today), (flows, labelled)):
            dataset.state = "uploaded"
            with adding_upload(dataset, 0, file.name) as path:
                shutil.move(file, path)
        add_job("read", f"Read {capture.name}", user, dataset=capture)
        add_job("read", f"Read {flows.name}", user, dataset=flows)
        request = TRAINING.model_dump() | {"then_score": capture.id}
        add_job("train", f"Train {TRAINING.recipe} on {flows.name}", user, dataset=flows, request=request)
        add_study("compare", STUDY, {}, flows, user)
