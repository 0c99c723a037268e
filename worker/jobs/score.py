"""Scores a dataset and puts its incidents in the queue."""

from app.jobs.workers import living_workers
from app.store import site
from app.store.datasets import flow_files
from app.store.incidents import save_incidents, supersede_earlier
from app.store.models import loaded
from app.store.runs import add_segment, run_on
from ml.detection.model_adapter import BatchScorer
from ml.flows.storage import write_table
from ml.models.scorer import file_scorer
from ml.pipeline.files import Scoring
from worker.attempt import Attempt
from worker.fanning import Fanned

LEAST_SHARED_FLOWS = 100_000
"""A smaller job would be done before a helper had started."""


def run(attempt: Attempt) -> None:
    dataset, table = attempt.dataset, attempt.scratch / "scored.parquet"
    model = None if attempt.job.request.get("behaviours_only") else attempt.model
    attempt.stage("Scoring", 1.0)
    paths, behaviours = flow_files(dataset), site.behaviour_settings()
    scorer: BatchScorer | None
    if model and dataset.receipt.get("flows", 0) >= LEAST_SHARED_FLOWS and living_workers() > 1:
        attempt.pieces.invite()
        scorer = fanned = Fanned(loaded(model), paths, attempt.pieces)
        scoring = Scoring(paths, model=scorer, behaviours=behaviours, on_progress=attempt.advance, late=fanned.judged)
    else:
        scorer = file_scorer(loaded(model), paths) if model else None
        scoring = Scoring(paths, model=scorer, behaviours=behaviours, on_progress=attempt.advance)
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
    Fanned(loaded(attempt.model), flow_files(attempt.dataset), attempt.pieces).assist()
