"""What an admin can do about a sensor's baselines."""

from typing import Literal

from pydantic import BaseModel, Field

from app.sensors.baselines import state
from app.sensors.registrations import lock_sensor
from app.sensors.settings import BaselineSettings
from app.store import site
from app.store.database import db
from app.store.tables import Sensor
from app.store.tables.sensors import SensorBaseline
from app.web.concurrent_edits import StaleError
from ml.errors import InputError


class Rollback(BaseModel):
    to: Literal["previous", "none"] = Field(
        default="previous", description="The previous baseline, if there is one, or the behaviours alone."
    )
    model: int | None = Field(
        default=None, ge=1, lt=2**31, description="The baseline to roll back. If another is in use, nothing changes."
    )


def roll_back(sensor: Sensor, rollback: Rollback, user: str) -> None:
    lock_sensor(sensor)
    add_rollback(sensor, rollback, user)
    db.session.commit()


def add_rollback(sensor: Sensor, rollback: Rollback, user: str) -> None:
    """Roll back within the current transaction."""
    learning, current = state.lock_learning(sensor), state.baseline_in_use(sensor)
    if rollback.model not in (None, current and current.model_id):
        raise StaleError(f"{sensor.name} no longer uses that baseline, so nothing was changed.")
    if current is None:
        raise InputError(f"{sensor.name} uses no baseline that it learnt by itself, so there is none to roll back.")
    previous = state.previous_baseline(current) if rollback.to == "previous" else None
    state.withdraw(sensor, *([SensorBaseline.model_id == current.model_id] if previous else []))
    sensor.model = previous.model if previous else None
    state.end_round(learning, "rolled back", user)
    change = f"from {current.model.name} to {previous.model.name if previous else 'none'}"
    site.audit(user, "rolled back a sensor's baseline", f"{sensor.name}: {change}")


def set_learning(sensor: Sensor, enabled: bool, user: str) -> None:
    """Within the current transaction. Turning it off also takes the sensor's baseline out of use."""
    learning = state.lock_learning(sensor)
    if enabled and not BaselineSettings().baseline_learning:
        raise InputError("FLOWGLASS_BASELINE_LEARNING turns this off for every sensor; change that setting first.")
    if enabled != learning.enabled:
        learning.enabled = enabled
        state.stop_learning(sensor, learning)
        site.audit(user, f"turned {'on' if enabled else 'off'} a sensor's baseline learning", sensor.name)
