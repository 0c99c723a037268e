"""Scores a dataset and puts its incidents in the queue."""

import math

from app.store import files
from app.store.datasets import flow_files, open_traffic
from app.store.models import loaded
from app.store.workers import workers_serving
from ml.flows.table import needs_pieces
from ml.models.scorer import file_scorer
from worker.attempt import Attempt
from worker.dataset_scoring import DatasetScoring
from worker.pieces import store_outcome
from worker.split_scoring import RangeScorer, SplitScorer

LEAST_PIECE_FLOWS = 50_000
"""A smaller piece would be finished before another worker could start on it."""
PIECES_PER_WORKER = 3
"""More would balance the load better, but each piece reads the flows before its own."""


def run(attempt: Attempt) -> None:
    dataset = attempt.dataset
    model = None if attempt.job.request.get("behaviours_only") else attempt.model
    attempt.stage("Scoring", 1.0)
    paths, total, workers, split = flow_files(dataset), dataset.receipt.get("flows", 0), workers_serving("score"), None
    pieces = min(total // LEAST_PIECE_FLOWS, PIECES_PER_WORKER * workers)
    # Only the worker that reads the events knows the flows' names.
    if model and workers > 1 and pieces > 1 and not loaded(model).reads_names:
        split = SplitScorer(loaded(model), paths, attempt, range(0, total, math.ceil(total / pieces)))
    scorer = split or (file_scorer(loaded(model), paths) if model else None)
    stream = open_traffic(dataset, pieces=scorer is not None and needs_pieces(scorer.dialect))
    scored = DatasetScoring(attempt, stream, scorer, late=split.add_verdicts if split else iter)
    if split:
        attempt.log(f"Other workers scored {split.elsewhere} of {pieces} pieces.")
    with attempt.finishing() as result:
        result.update(scored.save(dataset, model))
    files.remove(*scored.superseded)


def run_piece(attempt: Attempt) -> None:
    store_outcome(attempt, RangeScorer(loaded(attempt.model), flow_files(attempt.dataset)).score(str(attempt.piece)))
