"""Moves each sensor's learning on as its traffic is stored, and asks for the jobs that train and check."""

import sqlalchemy as sa

from app.jobs import queue
from app.sensors.baselines import state
from app.sensors.baselines.sampling import learnt_an_attack
from app.sensors.baselines.timeline import Position, Timeline
from app.sensors.settings import BaselineSettings
from app.store.database import db, now
from app.store.incident_history import SYSTEM
from app.store.site import all_sensors
from app.store.tables import Job, Sensor
from app.store.tables.sensors import BaselineLearning, SensorBaseline

KIND = "baseline"
MOST_JOBS = 4
"""Waiting or running at once, so that a person's training never waits behind a hundred sensors'."""
CHECKS = 6
"""A candidate is measured this often in its check period, for the page. Only the last measurement decides."""
_OUTDATED = "an attack has since been confirmed in the traffic that it learnt"


def advance_learning() -> None:
    for sensor in all_sensors():
        timeline = Timeline(sensor.id)
        # This reads a file, so it comes before the locks.
        latest = timeline.latest
        _advance(sensor, state.lock_learning(sensor), timeline, latest)
        db.session.commit()
    wanted = sa.exists().where(BaselineLearning.job_id == Job.id)
    if orphans := db.session.scalars(sa.select(Job.id).where(Job.kind == KIND, queue.ACTIVE, ~wanted)).all():
        queue.cancel(Job.id.in_(orphans))


def _advance(sensor: Sensor, learning: BaselineLearning, timeline: Timeline, latest: Position | None) -> None:
    if not state.is_on(sensor, learning):
        if learning.start or learning.outcome or state.baseline_in_use(sensor):
            state.stop_learning(sensor, learning)
    elif state.has_chosen_model(sensor):
        if learning.stage != "collecting":
            state.collect_again(learning)
    else:
        job = db.session.get(Job, learning.job_id) if learning.job_id else None
        _notice_setbacks(sensor, learning, job)
        if latest and learning.stage == "collecting":
            _collect(sensor, learning, timeline, latest)
        elif latest and learning.stage == "checking":
            _check(sensor, learning, latest, job)


def _notice_setbacks(sensor: Sensor, learning: BaselineLearning, job: Job | None) -> None:
    candidate = db.session.get(SensorBaseline, learning.candidate_id) if learning.candidate_id else None
    is_settled = learning.stage == "collecting" and learning.outcome == "passed"
    newest = state.baseline_in_use(sensor) if is_settled else candidate
    if learning.stage == "checking" and not candidate:
        state.end_round(learning, "interrupted", "its candidate was deleted")
    elif job and job.state == "failed":
        state.end_round(learning, "failed", job.error or "")
    elif (job and job.state == "cancelled") or (learning.stage == "training" and not (job and job.is_active)):
        state.end_round(learning, "interrupted", "its job was cancelled")
    elif newest and learnt_an_attack(newest):
        state.end_round(learning, "outdated", _OUTDATED)


def _collect(sensor: Sensor, learning: BaselineLearning, timeline: Timeline, latest: Position) -> None:
    if not learning.start:
        learning.start = (latest if learning.outcome else timeline.at(0) or latest).model_dump(mode="json")
    waited = latest.since(Position(**learning.start))
    if learning.outcome == "failed" and learning.ended:
        waited = max(waited, now() - learning.ended)
    learning.seconds, learning.flows = waited.total_seconds(), timeline.stored_flows
    has_enough = waited >= state.wait_of(sensor, learning) and learning.flows >= BaselineSettings().baseline_least_flows
    if has_enough and _submit(learning, "learn", f"Learn a baseline of {sensor.name}"):
        learning.stage = "training"


def _check(sensor: Sensor, learning: BaselineLearning, latest: Position, job: Job | None) -> None:
    limits, start = BaselineSettings(), Position(**learning.start or {})
    learning.seconds, learning.flows = latest.since(start).total_seconds(), latest.row - start.row
    if job and job.is_active:
        return
    period, measured = limits.check_period.total_seconds(), job.result["seconds"] if job else 0
    has_flows = learning.flows >= limits.least_check_flows
    if (measured if has_flows else learning.seconds) > limits.longest_check.total_seconds():
        state.end_round(learning, "too little traffic", "too few later flows came to check its candidate on")
        return
    step = period / CHECKS
    is_due = learning.seconds // step > measured // step or measured < period <= learning.seconds
    if has_flows and is_due and _submit(learning, "check", f"Check the new baseline of {sensor.name}") and job:
        # Each of these jobs replaces the previous one in the list of jobs.
        db.session.flush()
        db.session.delete(job)


def _submit(learning: BaselineLearning, step: str, title: str) -> bool:
    if db.session.execute(sa.select(sa.func.count()).where(Job.kind == KIND, queue.ACTIVE)).scalar_one() >= MOST_JOBS:
        return False
    job = queue.add_job(KIND, title, SYSTEM, request={"sensor": learning.sensor_id, "step": step}, reuse=False)
    db.session.flush()
    learning.job_id = job.id
    return True
