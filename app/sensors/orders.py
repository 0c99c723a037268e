"""What an admin tells the sensors. They take it up within a second."""

from pydantic import BaseModel, Field

from app.store import site
from app.store.database import db
from app.store.models import refusal
from app.store.sensors import set_wanted, want_sensor
from app.store.tables import Sensor, StoredModel
from ml.behaviours.settings import BehaviourSettings
from ml.errors import InputError


class Watching(BaseModel):
    interface: str = Field(description="One of the server's.")
    filter: str = Field(default="", max_length=10_000, description="BPF. Empty means every packet.")
    model: int | None = Field(default=None, description="A model's id. Without one, the behaviours work alone.")


class Orders(BaseModel):
    """What is left out stays as it is."""

    wanted: bool | None = Field(default=None, description="Whether it should be capturing, or is expected to push.")
    model: int | None = Field(default=None, description="A model's id, or null for the behaviours alone.")


def watch_interface(watching: Watching, user: str) -> Sensor:
    """Start a sensor, or change the one that the interface has."""
    sensor = want_sensor(watching.interface, watching.filter.strip())
    _set_model(sensor, watching.model)
    site.audit(user, "started a sensor", sensor.name)
    db.session.commit()
    return sensor


def order_sensor(sensor: Sensor, orders: Orders, user: str) -> None:
    if "model" in orders.model_fields_set and orders.model != sensor.model_id:
        _set_model(sensor, orders.model)
        site.audit(user, "changed a sensor's model", f"{sensor.name}: {sensor.model.name if sensor.model else 'none'}")
    if orders.wanted is not None:
        set_wanted(sensor, orders.wanted)
        site.audit(user, f"{'started' if orders.wanted else 'stopped'} a sensor", sensor.name)
    db.session.commit()


def tune_behaviours(tuned: BehaviourSettings | None, user: str) -> None:
    """None returns to the defaults. Only what differs is stored, so the rest follows the defaults of later releases."""
    site.prefer("behaviours", tuned and tuned.model_dump(mode="json", exclude_defaults=True))
    site.audit(user, "tuned the behaviours", "all sensors and scoring")
    db.session.commit()


def _set_model(sensor: Sensor, model_id: int | None) -> None:
    model = None if model_id is None else db.session.get(StoredModel, model_id)
    if model_id is not None and model is None:
        raise InputError("There is no such model; it may have been deleted.")
    # What a sensor will push is not known beforehand, so it is told later if its model cannot read that.
    if model and sensor.interface and (reason := refusal(model, None)):
        raise InputError(reason)
    sensor.model = model
