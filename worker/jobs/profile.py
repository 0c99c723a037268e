"""Works out what a dataset's page shows beyond the receipt."""

from app.store import files
from ml.evaluation.dataset_profile import profile_flows
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    dataset = attempt.dataset
    profile = profile_flows(files.path_of(dataset.file or ""), attempt)
    with attempt.finishing():
        dataset.profile = profile
