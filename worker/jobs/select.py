"""Ranks a dataset's features."""

from app.store.datasets import open_flows
from ml.models.train_options import SelectOptions
from ml.training import select_features
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    selection = select_features(open_flows(attempt.dataset), SelectOptions(**attempt.job.request), attempt)
    with attempt.finishing() as result:
        result["selection"] = selection.model_dump()
