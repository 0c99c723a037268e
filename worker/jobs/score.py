"""Scores a dataset and puts its incidents in the queue."""

from app.store import site
from app.store.datasets import flow_files
from app.store.incidents import save_incidents, supersede_earlier
from app.store.models import loaded
from app.store.runs import add_segment, run_on
from ml.flows.storage import write_table
from ml.scoring import Scoring
from ml.streaming import file_scorer
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    dataset, table = attempt.dataset, attempt.scratch / "scored.parquet"
    model = None if attempt.job.request.get("behaviours_only") else attempt.model
    attempt.stage("Scoring", 1.0)
    paths = flow_files(dataset)
    scorer = file_scorer(loaded(model), paths) if model else None
    scoring = Scoring(paths, model=scorer, behaviours=site.behaviour_settings(), on_progress=attempt.advance)
    flows = write_table(scoring, table)
    with attempt.finishing() as result:
        run = run_on(dataset, "scoring", model)
        add_segment(run, table, flows)
        save_incidents(run, scoring.incidents)
        supersede_earlier(run)
        alerts = sum(incident.flows for incident in scoring.incidents)
        result.update(run=run.id, flows=flows, alerts=alerts, incidents=len(scoring.incidents))
        result["warning"] = scorer and scorer.warning
