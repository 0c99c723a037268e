"""Where a sensor's learning stands, and the changes to that. Each is made under `lock_learning`."""

from datetime import timedelta

import sqlalchemy as sa

from app.sensors.baselines.check import BaselineCheck
from app.sensors.settings import BaselineSettings
from app.store import models, site
from app.store.database import changed, db, now, take_lock
from app.store.incident_history import SYSTEM
from app.store.tables import Sensor
from app.store.tables.sensors import BaselineLearning, Outcome, SensorBaseline

_FIRST_WAITS = {"rejected": 1, "interrupted": 1, "too little traffic": 1 / 4, "failed": 1 / 24}
"""As shares of the learning period. Each further setback doubles the wait, up to the usual interval."""


def lock_learning(sensor: Sensor) -> BaselineLearning:
    """Hold off changes to a sensor and to the models until this transaction ends, and read both afresh."""
    take_lock(f"sensor {sensor.name}")
    take_lock(models.LOCK)
    db.session.flush()
    db.session.expire_all()
    db.session.add(learning := learning_of(sensor))
    db.session.flush()
    return learning


def learning_of(sensor: Sensor) -> BaselineLearning:
    blank = {"enabled": True, "stage": "collecting", "seconds": 0.0, "flows": 0, "setbacks": 0}
    return db.session.get(BaselineLearning, sensor.id) or BaselineLearning(sensor_id=sensor.id, **blank)


def baseline_in_use(sensor: Sensor) -> SensorBaseline | None:
    baseline = db.session.get(SensorBaseline, sensor.model_id) if sensor.model_id else None
    return baseline if baseline and baseline.sensor_id == sensor.id else None


def has_chosen_model(sensor: Sensor) -> bool:
    """Any model but a baseline of its own: a person made it, and gave it to the sensor or made it the active one."""
    return sensor.model_id is not None and baseline_in_use(sensor) is None


def is_on(sensor: Sensor, learning: BaselineLearning) -> bool:
    return learning.enabled and not sensor.removed and BaselineSettings().baseline_learning


def previous_baseline(current: SensorBaseline) -> SensorBaseline | None:
    """The one that rolling back would bring back."""
    earlier = sa.select(SensorBaseline).filter_by(sensor_id=current.sensor_id, withdrawn=False)
    earlier = earlier.where(SensorBaseline.adopted.is_not(None), SensorBaseline.model_id < current.model_id)
    return db.session.scalar(earlier.order_by(SensorBaseline.model_id.desc()).limit(1))


def wait_of(sensor: Sensor, learning: BaselineLearning) -> timedelta:
    """How much traffic the stage needs. After a failure it is time, since a retry needs no new flows."""
    limits = BaselineSettings()
    if learning.stage == "checking":
        return limits.check_period
    if learning.outcome is None:
        return limits.learning_period
    if learning.outcome in _FIRST_WAITS:
        first = limits.learning_period * _FIRST_WAITS[learning.outcome]
        return min(first * 2 ** min(learning.setbacks - 1, 10), limits.interval)
    is_settled = learning.outcome == "rolled back" or (learning.outcome == "passed" and baseline_in_use(sensor))
    return limits.interval if is_settled else timedelta()


def collect_again(learning: BaselineLearning) -> None:
    """Give up the candidate, if there is one. A job that is no longer named here stores nothing."""
    learning.stage, learning.job_id, learning.candidate_id = "collecting", None, None
    learning.start, learning.seconds, learning.flows = None, 0.0, 0


def end_round(learning: BaselineLearning, outcome: Outcome | None, reason: str = "") -> None:
    collect_again(learning)
    learning.outcome, learning.reason, learning.ended = outcome, reason, now()
    learning.setbacks = learning.setbacks + 1 if outcome in _FIRST_WAITS else 0


def decide(sensor: Sensor, learning: BaselineLearning, candidate: SensorBaseline, check: BaselineCheck) -> None:
    """Switch the sensor to a candidate that has held its budget, or reject one that has not."""
    if failure := check.failure:
        end_round(learning, "rejected", failure)
        site.audit(SYSTEM, "rejected a sensor's new baseline", f"{sensor.name}: {failure}")
    else:
        end_round(learning, "passed")
        sensor.model, candidate.adopted = candidate.model, now()
        site.audit(SYSTEM, "switched a sensor to its new baseline", f"{sensor.name}: {candidate.model.name}")


def withdraw(sensor: Sensor, *conditions: sa.ColumnElement[bool]) -> None:
    """Take some of a sensor's baselines, or else all, out of use for good."""
    changed(sa.update(SensorBaseline).filter_by(sensor_id=sensor.id).where(*conditions).values(withdrawn=True))
    if baseline_in_use(sensor):
        sensor.model = None


def stop_learning(sensor: Sensor, learning: BaselineLearning) -> None:
    withdraw(sensor)
    end_round(learning, None)
