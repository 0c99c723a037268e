"""The drift of a sensor's or a scoring job's flows."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.adaptation.presumed_benign import PresumedBenignFlows
from app.jobs import queue
from app.jobs.backoff import PriorityBackoff
from app.store.database import db, now, take_lock, upsert
from app.store.models import loaded
from app.store.tables import Job, Run, Segment
from app.store.tables.models import Drift
from ml.errors import InputError

if TYPE_CHECKING:
    from ml.evaluation.drift import DriftReport

KINDS = ("sensor", "scoring")
LOOK_BACK = timedelta(days=7)
PERIOD_FLOWS, PERIOD_BLOCKS = 1_200, 12
LATEST_SHARE = 1 / 200
"""A sensor's latest period is this share of its flows, which is about an hour of a week. Earlier ones are longer."""
LISTED = 10


def drift_of(run: Run) -> Drift | None:
    drift = db.session.get(Drift, run.id)
    return drift if drift and drift.summary else None


def findings_of(run: Run) -> "DriftReport | None":
    from ml.evaluation.drift import DriftReport

    drift = drift_of(run)
    return DriftReport.model_validate(drift.findings) if drift and drift.findings else None


def watched_runs() -> Sequence[Run]:
    """Each sensor's latest run, and the latest scoring runs."""
    sensors = sa.select(sa.func.max(Run.id)).where(Run.sensor_id.is_not(None)).group_by(Run.sensor_id)
    files = sa.select(Run).filter_by(kind="scoring").order_by(Run.id.desc()).limit(LISTED)
    return [*db.session.scalars(sa.select(Run).where(Run.id.in_(sensors)).order_by(Run.id)), *db.session.scalars(files)]


def start_drift(run: Run, user: str) -> Job:
    if run.kind not in KINDS:
        raise InputError("Drift is measured on a sensor's flows or a scoring job's, and these are neither.")
    return queue.submit("drift", f"Measure the drift of {run.name}", user, request={"run": run.id})


def measured(run: Run) -> dict[str, Any]:
    """The columns of a run's `Drift` as of now. If it cannot be measured, the summary says why."""
    from ml.evaluation.drift import measure_drift

    try:
        model = loaded(run.model) if run.model else None
        findings = measure_drift(model, _periods(run, model.dialect if model else None), live=run.kind == "sensor")
    except InputError as error:
        return {"summary": str(error), "drifted": False, "since": None, "findings": {}}
    return {
        "summary": findings.summary,
        "drifted": bool(findings.moved),
        "since": findings.since,
        "findings": findings.model_dump(mode="json"),
    }


def note_drift(run: Run, **columns: Any) -> None:
    upsert(Drift, run_id=run.id, checked=now(), flows=run.flows, **columns)


def _periods(run: Run, dialect: str | None) -> list[pa.Table]:
    from ml.adaptation.sampling import readable_by
    from ml.evaluation.drift import MAX_FLOWS, MAX_PERIODS, MIN_FLOWS, in_periods, without_attacks

    latest = db.session.scalar(sa.select(sa.func.max(Segment.created)).filter_by(run_id=run.id))
    ordinary = PresumedBenignFlows.of(run, latest - LOOK_BACK if latest and run.kind == "sensor" else None)
    count = ordinary.count
    if not count:
        return []
    if run.kind != "sensor" or count <= MIN_FLOWS * MAX_PERIODS:
        return in_periods(readable_by(dialect, without_attacks(ordinary.flows(MAX_FLOWS))))
    lengths = np.geomspace(0.25, LATEST_SHARE, MAX_PERIODS)
    lengths = MIN_FLOWS + lengths / lengths.sum() * (count - MIN_FLOWS * MAX_PERIODS)
    edges = np.cumsum([0, *lengths]).round().astype(int)
    return [readable_by(dialect, ordinary.flows(PERIOD_FLOWS, *each, PERIOD_BLOCKS)) for each in pairwise(edges)]


EVERY = timedelta(minutes=15)


def watch_drift() -> None:
    backoff = PriorityBackoff()
    for run in watched_runs():
        if _is_due(run) and _claim(run):
            backoff.give_way()
            columns = measured(run)
            if db.session.get(Run, run.id, populate_existing=True):
                note_drift(run, **columns)
            db.session.commit()


def _is_due(run: Run) -> bool:
    drift = db.session.get(Drift, run.id, populate_existing=True)
    if drift is None:
        return run.flows > 0
    return (drift.flows != run.flows or not drift.summary) and drift.checked < now() - EVERY


def _claim(run: Run) -> bool:
    """Mark a run as checked before the work, so that neither another worker nor a failure repeats it at once."""
    take_lock("drift")
    if due := _is_due(run):
        note_drift(run)
    db.session.commit()
    return due
