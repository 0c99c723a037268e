"""Fills every page from synthetic captures, through the same jobs that real data goes through."""

import shutil
from datetime import timedelta

from app.jobs.queue import add_job
from app.store.database import now
from app.store.datasets import adding_upload, new_dataset
from app.studies.requests import add_study
from ml.demo import label, write_capture
from ml.evaluation.studies.options import StudyOptions
from ml.flows.readers import read_flows
from ml.flows.storage import write_table
from ml.options import TrainOptions
from worker.attempt import Attempt

# One unanswered SYN looks like any other, so only its hosts' context tells a sweep from a flood or a lost packet.
TRAINING = TrainOptions(false_alarms=0.002, features="native+context", epochs=12)
STUDY = StudyOptions.model_validate({"recipes": ["trees"], "baselines": ["random-forest"], "folds": 2})


def run(attempt: Attempt) -> None:
    today, yesterday = attempt.scratch / "synthetic-today.pcap", attempt.scratch / "yesterday.pcap"
    labelled = attempt.scratch / "synthetic-yesterday.parquet"
    attempt.stage("Writing today's synthetic capture", 0.4)
    write_capture(today, 1, now())
    attempt.stage("Writing yesterday's, to train on", 0.8)
    truth = write_capture(yesterday, 2, now() - timedelta(days=1))
    attempt.stage("Labelling yesterday's flows", 1.0)
    write_table((label(batch, truth) for batch in read_flows([yesterday])), labelled)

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
