"""Scores a dataset and puts its incidents in the queue."""

from pathlib import Path

from app.store import site
from app.store.datasets import flow_files
from app.store.incidents import save_incidents, supersede_earlier
from app.store.models import loaded
from app.store.runs import add_segment, run_on
from ml.flows.readers import read_flows
from ml.flows.receipt import FlowStream
from ml.flows.storage import write_table
from ml.flows.table import needs_pieces
from ml.scoring import Scoring
from ml.streaming import Scorer, file_scorer
from worker.attempt import Attempt
from worker.fanning import Fanned, help_score

LEAST_SHARED_FLOWS = 100_000
"""A smaller job would be done before a helper had started."""


def run(attempt: Attempt) -> None:
    dataset, table = attempt.dataset, attempt.scratch / "scored.parquet"
    model = None if attempt.job.request.get("behaviours_only") else attempt.model
    attempt.stage("Scoring", 1.0)
    shared = model is not None and dataset.receipt.get("flows", 0) >= LEAST_SHARED_FLOWS
    if shared:
        attempt.pieces.invite()
    paths = flow_files(dataset)
    scorer = file_scorer(loaded(model), paths) if model else None
    fanned = Fanned(_stream(paths, scorer), scorer, attempt.pieces) if shared and scorer else None
    scoring = Scoring(
        fanned or paths, model=fanned or scorer, behaviours=site.behaviour_settings(), on_progress=attempt.advance
    )
    flows = write_table(scoring, table)
    if attempt.pieces.collected:
        attempt.log(f"Batches scored by other workers: {attempt.pieces.collected:,}.")
    with attempt.finishing() as result:
        run = run_on(dataset, "scoring", model)
        add_segment(run, table, flows)
        save_incidents(run, scoring.incidents)
        supersede_earlier(run)
        alerts = sum(incident.flows for incident in scoring.incidents)
        result.update(run=run.id, flows=flows, alerts=alerts, incidents=len(scoring.incidents))
        result["warning"] = scorer and scorer.warning


def assist(attempt: Attempt) -> None:
    model, paths = loaded(attempt.model), flow_files(attempt.dataset)
    scorer = file_scorer(model, paths)
    help_score(_stream(paths, scorer), scorer, attempt.pieces, windowed=model.windowed)


def _stream(paths: list[Path], scorer: Scorer) -> FlowStream:
    return read_flows(paths, pieces=needs_pieces(scorer.dialect))
