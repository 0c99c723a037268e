"""Scores a dataset and puts its incidents in the queue."""

import math

import numpy as np

from app.store import files, site
from app.store.datasets import flow_files, open_traffic
from app.store.detection_coverage import Visibility
from app.store.events import add_event_file, supersede_events
from app.store.models import loaded
from app.store.runs import add_segment, run_on
from app.store.threat_lists import current_detectors
from app.store.workers import workers_serving
from app.triage.rescoring import save_scoring
from ml.flows.event_streams import EventRecorder
from ml.flows.storage import write_table
from ml.flows.table import needs_pieces
from ml.models.scorer import file_scorer
from ml.pipeline.files import Scoring
from worker.attempt import Attempt
from worker.pieces import store_outcome
from worker.split_scoring import RangeScorer, SplitScorer

LEAST_PIECE_FLOWS = 50_000
"""A smaller piece would be finished before another worker could start on it."""
PIECES_PER_WORKER = 3
"""More would balance the load better, but each piece reads the flows before its own."""


def run(attempt: Attempt) -> None:
    dataset, table = attempt.dataset, attempt.scratch / "scored.parquet"
    model = None if attempt.job.request.get("behaviours_only") else attempt.model
    attempt.stage("Scoring", 1.0)
    paths, behaviours = flow_files(dataset), site.behaviour_settings()
    total, workers, split = dataset.receipt.get("flows", 0), workers_serving("score"), None
    if model and workers > 1 and (pieces := min(total // LEAST_PIECE_FLOWS, PIECES_PER_WORKER * workers)) > 1:
        split = SplitScorer(loaded(model), paths, attempt, range(0, total, math.ceil(total / pieces)))
    scorer = split or (file_scorer(loaded(model), paths) if model else None)
    late = split.add_verdicts if split else iter
    with EventRecorder(open_traffic(dataset, pieces=scorer is not None and needs_pieces(scorer.dialect))) as stream:
        scoring = Scoring(
            stream,
            model=scorer,
            behaviours=behaviours,
            extra=current_detectors(),
            on_progress=attempt.advance,
            late=late,
        )
        flows = write_table(scoring, table)
        stream.write(events := attempt.scratch / "events.parquet")
    if split:
        attempt.log(f"Other workers scored {split.elsewhere} of {pieces} pieces.")
    with attempt.finishing() as result:
        run = run_on(dataset, "scoring", model)
        add_segment(run, table, flows)
        add_event_file(run, events)
        run.visibility = result["visibility"] = Visibility(
            blind_spots=scoring.blind_spots,
            partial_blind_spots=scoring.partial_blind_spots,
            inferred_home={str(network): why for network, why in scoring.inferred_home.items()},
        ).model_dump()
        save_scoring(run, scoring.incidents + scoring.leads)
        superseded = supersede_events(run)
        # A flow may be in several incidents.
        alerted = np.zeros(flows, bool)
        for incident in scoring.incidents:
            alerted[incident.rows] = True
        alerts = int(alerted.sum())
        result.update(run=run.id, flows=flows, alerts=alerts, incidents=len(scoring.incidents))
        result["warning"] = scorer and scorer.warning
    files.remove(*superseded)


def run_piece(attempt: Attempt) -> None:
    store_outcome(attempt, RangeScorer(loaded(attempt.model), flow_files(attempt.dataset)).score(str(attempt.piece)))
