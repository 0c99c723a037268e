"""Trains a candidate baseline on a sensor's stored flows, or checks it on later ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from app.sensors.baselines import state
from app.sensors.baselines.check import BaselineCheck
from app.sensors.baselines.sampling import IN_DOUBT, QUIET_SHARE, OrdinaryFlows, doubtful_leads, learnt_an_attack
from app.sensors.baselines.timeline import Position, Timeline
from app.sensors.settings import BaselineSettings
from app.store import site
from app.store.database import db, now
from app.store.models import add_model, loaded
from app.store.tables import Sensor
from app.store.tables.sensors import BaselineLearning, SensorBaseline
from ml.adaptation.site_baseline import learn_baseline, try_baseline
from ml.errors import InputError
from ml.flows.table import COMMON
from ml.models.archive import SUFFIX, save_model
from ml.pipeline.core import NAME_COLUMNS
from worker.attempt import Attempt

MOST_LEARNT = 300_000
MOST_CHECKED = 100_000
COLUMNS = [*COMMON, *NAME_COLUMNS]
THRESHOLD_SHARE = 1 / 3
"""Thresholds are set for this share of the budget, since later traffic is less familiar than what was learnt."""


def run(attempt: Attempt) -> None:
    sensor = db.session.get_one(Sensor, attempt.job.request["sensor"])
    timeline = Timeline(sensor.id)
    attempt.stage("Sampling flows", 0.2)
    (_learn if attempt.job.request["step"] == "learn" else _check)(attempt, sensor, timeline)


def _learn(attempt: Attempt, sensor: Sensor, timeline: Timeline) -> None:
    limits, sampled, latest = BaselineSettings(), now(), _stored(timeline.latest)
    first = _stored(timeline.at(timeline.first_within(limits.window)))
    spare = latest.since(first) - limits.learning_period
    if spare.total_seconds() < 0 and timeline.is_stored(first.row - 1):
        attempt.log("The sensor was silent for long, and has not stored enough since.")
        with _finishing(attempt, sensor) as (learning, _):
            if learning:
                state.end_round(learning, None)
                learning.start = first.model_dump(mode="json")
        return
    # Traffic beyond the learning period is kept for the check, which then need not wait.
    last = _stored(timeline.at(max(timeline.first_within(min(spare, limits.check_period)) - 1, first.row)))
    left_out = IN_DOUBT | doubtful_leads((latest.time or latest.stored) - limits.learning_period)
    flows = OrdinaryFlows(timeline, first.row, last.row + 1, left_out).sample(COLUMNS, MOST_LEARNT, QUIET_SHARE)
    attempt.log(f"Took {len(flows):,} flows that are in no incident, of {last.row + 1 - first.row:,}.")
    if len(flows) < limits.baseline_least_flows:
        reason = f"{len(flows):,} recent flows were outside incidents, and it needs {limits.baseline_least_flows:,}"
        with _finishing(attempt, sensor) as (learning, _):
            if learning:
                state.end_round(learning, "too little traffic", reason)
        return
    rate, file = limits.baseline_false_alarms * THRESHOLD_SHARE, attempt.scratch / f"model{SUFFIX}"
    trained = learn_baseline(flows, f"the sensor {sensor.name}", _home(sensor), attempt.span(1.0), false_alarms=rate)
    save_model(trained.model, trained.report, file)
    with _finishing(attempt, sensor) as (learning, result):
        if learning:
            name = f"Baseline of {sensor.name}, {sampled:%Y-%m-%d}"
            model = add_model(name, file, trained.model.manifest, trained.report, trained=False)
            model.automatic = True
            period = {"learnt_from": first.time or first.stored, "learnt_until": last.time or last.stored}
            db.session.add(
                SensorBaseline(model=model, sensor_id=sensor.id, flows=len(flows), sampled=sampled, **period)
            )
            db.session.flush()
            state.collect_again(learning)
            learning.stage, learning.candidate_id, learning.start = "checking", model.id, last.model_dump(mode="json")
            learning.seconds, learning.flows = latest.since(last).total_seconds(), latest.row - last.row
            result["model"] = model.id


def _check(attempt: Attempt, sensor: Sensor, timeline: Timeline) -> None:
    limits, begun, latest = BaselineSettings(), state.learning_of(sensor), _stored(timeline.latest)
    candidate = db.session.get(SensorBaseline, begun.candidate_id or 0)
    if not (candidate and begun.start):
        raise InputError("The candidate has been deleted or given up, so there is nothing to check.")
    start, check = Position(**begun.start), None
    flows = OrdinaryFlows(timeline, start.row + 1, timeline.end, IN_DOUBT).sample(COLUMNS, MOST_CHECKED)
    attempt.stage("Scoring later flows", 1.0)
    if len(flows) >= limits.least_check_flows:
        trial = try_baseline(loaded(candidate.model), flows, _home(sensor))
        check = BaselineCheck(**trial.model_dump(), false_alarms=limits.baseline_false_alarms)
        attempt.log(f"It flagged {check.alerts:,} of {check.flows:,}, and would open {check.incidents:,} incidents.")
    with _finishing(attempt, sensor) as (learning, result):
        result["seconds"] = latest.since(start).total_seconds()
        if learning and learning.candidate_id and check:
            candidate.check = check.model_dump()
            if latest.since(start) >= limits.check_period and not learnt_an_attack(candidate):
                state.decide(sensor, learning, candidate, check)


@contextmanager
def _finishing(attempt: Attempt, sensor: Sensor) -> Iterator[tuple[BaselineLearning | None, dict[str, Any]]]:
    """Yields the sensor's learning, unless that has stopped waiting for this job, and the job's result."""
    with attempt.finishing() as result:
        learning = state.lock_learning(sensor)
        is_wanted = learning.job_id == attempt.job.id and state.is_on(sensor, learning)
        if is_wanted and state.has_chosen_model(sensor):
            state.collect_again(learning)
            is_wanted = False
        result.update(next=f"/sensors#name-{sensor.id}", next_label="Open the sensor")
        yield learning if is_wanted else None, result


def _stored(position: Position | None) -> Position:
    if position is None:
        raise InputError("Retention has cleared the sensor's flows.")
    return position


def _home(sensor: Sensor) -> list[str]:
    return [*map(str, site.behaviour_settings().home_networks), *sensor.visibility.get("inferred_home", {})]
