"""Changes to sensors' and behaviours' settings. Running sensors apply them within a second."""

from pydantic import BaseModel, Field

from app.sensors.baselines.actions import Rollback, add_rollback, set_learning
from app.sensors.baselines.state import baseline_in_use, lock_learning, stop_learning
from app.sensors.registrations import interface_sensor, lock_sensor, set_wanted
from app.store import site
from app.store.database import db, take_lock
from app.store.detection_coverage import infers_home
from app.store.models import refusal, refuse_automatic
from app.store.tables import Sensor, StoredModel
from app.web.concurrent_edits import described
from ml.detection.settings import BehaviourSettings
from ml.errors import InputError
from ml.flows.capture.live.interfaces import check_filter


class SensorOptions(BaseModel):
    """Omitted fields keep their values."""

    filter: str = Field(
        default="", max_length=10_000, title="the filter", description="BPF, for an interface. Empty is every packet."
    )
    model: int | None = Field(
        default=None, title="the model", description="A model's id. With null it learns a baseline of its own."
    )


class InterfaceConfig(SensorOptions):
    """If the interface already has a sensor, omitted fields keep their values."""

    interface: str = Field(description="One of the server's.")


class SensorConfig(SensorOptions):
    """Omitted fields keep their values."""

    wanted: bool | None = Field(default=None, description="Whether it should be capturing, or is expected to push.")
    baseline_learning: bool | None = Field(
        default=None, description="Whether it learns baselines by itself. False also takes the current one out of use."
    )


def options_of(sensor: Sensor) -> SensorOptions:
    return SensorOptions.model_construct(filter=sensor.filter, model=sensor.model_id)


def watch_interface(watching: InterfaceConfig, user: str) -> Sensor:
    """Start a sensor, or change the one that the interface has."""
    sensor = interface_sensor(watching.interface)
    configure_sensor(
        sensor, SensorConfig(wanted=True, **watching.model_dump(exclude_unset=True, exclude={"interface"})), user
    )
    return sensor


def configure_sensor(sensor: Sensor, orders: SensorConfig, user: str) -> None:
    lock_sensor(sensor)
    if "filter" in orders.model_fields_set and (expression := orders.filter.strip()) != sensor.filter:
        if not sensor.interface:
            raise InputError(f"{sensor.name} pushes its flows, so its filter is set where it runs, with --filter.")
        check_filter(expression)
        change = f"from {sensor.filter or 'none'} to {expression or 'none'}"
        site.audit(user, "changed a sensor's filter", f"{sensor.name}: {change}")
        sensor.filter = expression
    if "model" in orders.model_fields_set and orders.model != sensor.model_id:
        _set_model(sensor, orders.model, user)
    if orders.baseline_learning is not None:
        set_learning(sensor, orders.baseline_learning, user)
    if orders.wanted not in (None, sensor.wanted):
        set_wanted(sensor, bool(orders.wanted))
        site.audit(user, f"{'started' if orders.wanted else 'stopped'} a sensor", sensor.name)
    db.session.commit()


def remove_sensor(sensor: Sensor, user: str) -> None:
    """Its flows and incidents stay, and flows that it has already pushed are still scored."""
    lock_sensor(sensor)
    stop_learning(sensor, lock_learning(sensor))
    set_wanted(sensor, False)
    sensor.removed, sensor.model, sensor.filter, sensor.health, sensor.warning = True, None, "", {}, None
    site.audit(user, "removed a sensor", sensor.name)
    db.session.commit()


def locked_behaviours() -> BehaviourSettings:
    """The settings, which nobody else can change until this transaction ends."""
    take_lock("behaviours")
    return site.behaviour_settings()


def default_behaviours(current: BehaviourSettings) -> BehaviourSettings:
    """The home networks describe the site and are no tuning, so they stay."""
    return BehaviourSettings(home_networks=current.home_networks)


def tune_behaviours(current: BehaviourSettings, tuned: BehaviourSettings, user: str) -> None:
    """Only what differs from the defaults is stored, so the rest follows the defaults of later releases."""
    if changes := described(current, tuned):
        stored = tuned.model_dump(mode="json", exclude_defaults=True, exclude={"home_networks"})
        # Storing the home networks ends their inference, even where they are the default ones.
        if set(tuned.home_networks) != set(current.home_networks) or not infers_home():
            stored["home_networks"] = list(map(str, tuned.home_networks))
        site.set_preference("behaviours", stored)
        site.audit(user, "tuned the behaviours", changes)
    db.session.commit()


def _set_model(sensor: Sensor, model_id: int | None, user: str) -> None:
    if model_id is None and baseline_in_use(sensor):
        add_rollback(sensor, Rollback(to="none"), user)
        return
    model = None if model_id is None else db.session.get(StoredModel, model_id)
    if model_id is not None and model is None:
        raise InputError("There is no such model; it may have been deleted.")
    if model:
        refuse_automatic(model)
    # What a sensor will push is not known beforehand, so it is told later if its model cannot read that.
    if model and sensor.interface and (reason := refusal(model, None)):
        raise InputError(reason)
    change = f"from {sensor.model.name if sensor.model else 'none'} to {model.name if model else 'none'}"
    site.audit(user, "changed a sensor's model", f"{sensor.name}: {change}")
    sensor.model = model
