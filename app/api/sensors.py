from typing import Any

from flask import request
from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ADMIN, ANALYST, VIEWER, who
from app.api.routing import Bytes, Routes
from app.api.schemas import ApiRecord, ApiSchema, Page, Paging, fields
from app.sensors import configuration, pushes
from app.sensors.baselines import actions as baselines
from app.sensors.baselines.status import BaselineStatus, status_of
from app.sensors.health import Backlog, Diagnosis, backlog_of, diagnose
from app.sensors.positions import LogPosition
from app.sensors.stats import SensorStats
from app.store import site, tables
from app.store.database import db
from app.store.detection_coverage import Visibility, visibility_of
from app.store.site import all_sensors
from ml.detection.settings import BehaviourSettings
from ml.errors import InputError
from ml.flows.capture.live.interfaces import list_interfaces

routes = Routes("Sensors")


class ApiSensor(ApiRecord):
    name: str
    interface: str | None = Field(description="Null for one that pushes its flows.")
    machine: str | None
    filter: str
    model_id: int | None
    wanted: bool
    heard: AwareDatetime | None
    diagnosis: Diagnosis
    figures: SensorStats
    backlog: Backlog
    visibility: Visibility
    baseline: BaselineStatus = Field(description="Where it stands with learning its own site.")


class Interface(ApiSchema):
    name: str


class ByName(BaseModel):
    name: str = Field(max_length=500)

    def find(self) -> tables.Sensor:
        return db.first_or_404(db.select(tables.Sensor).filter_by(name=self.name, removed=False))


class Pusher(BaseModel):
    name: pushes.SensorName


@routes.get("/sensors", VIEWER, Page[ApiSensor])
def list_sensors(query: Paging) -> Any:
    """The sensors, with their health."""
    return query.of([_shown(sensor) for sensor in all_sensors()])


@routes.post("/sensors", ADMIN, ApiSensor, 201)
def watch_interface(body: configuration.InterfaceConfig) -> Any:
    """Start a sensor on one of the server's interfaces, or change the one that it has."""
    return _shown(configuration.watch_interface(body, who()))


@routes.get("/sensors/<name>", VIEWER, ApiSensor)
def get_sensor(path: ByName) -> Any:
    """A sensor, with its health."""
    return _shown(path.find())


@routes.patch("/sensors/<name>", ADMIN, ApiSensor)
def configure_sensor(path: ByName, body: configuration.SensorConfig) -> Any:
    """Start or stop a sensor, give it another filter or model, or turn its baseline learning on or off."""
    configuration.configure_sensor(sensor := path.find(), body, who())
    return _shown(sensor)


@routes.post("/sensors/<name>/baseline/roll-back", ADMIN, ApiSensor)
def roll_back_baseline(path: ByName, body: baselines.Rollback) -> Any:
    """Take the baseline that a sensor learnt out of use for good. It waits its usual interval to learn another."""
    baselines.roll_back(sensor := path.find(), body, who())
    return _shown(sensor)


@routes.delete("/sensors/<name>", ADMIN)
def remove_sensor(path: ByName) -> None:
    """Stop a sensor and unlist it. Its flows and incidents stay, and it returns if it pushes or is started again."""
    configuration.remove_sensor(path.find(), who())


@routes.post("/sensors/<name>/flows", ANALYST, pushes.PushReceipt, 202, for_sensors=True)
def push_flows(path: Pusher, raw: Bytes) -> Any:
    """Push flows in any format that Flowglass reads. A repeat adds nothing, and a new name adds a sensor."""
    request.max_content_length = pushes.MOST_BYTES + 1
    return pushes.accept_push(path.name, request.stream, who())


@routes.put("/sensors/<name>/health", ANALYST, for_sensors=True)
def report_health(path: Pusher, body: SensorStats) -> None:
    """Say that a pushing sensor is alive, and how it is doing."""
    pushes.accept_figures(path.name, body, who())


@routes.get("/sensors/<name>/position", ANALYST, LogPosition, for_sensors=True)
def get_position(path: Pusher) -> Any:
    """How far into its log a follower's stored flows reach. It asks this so as to go on from there."""
    return pushes.position_of(path.name)


@routes.get("/interfaces", VIEWER, Page[Interface])
def list_server_interfaces(query: Paging) -> Any:
    """The server's network interfaces."""
    return query.of(list_interfaces())


@routes.get("/behaviours", ADMIN, BehaviourSettings)
def get_behaviours() -> Any:
    """The behaviours' settings."""
    return site.behaviour_settings()


@routes.put("/behaviours", ADMIN, BehaviourSettings)
def tune_behaviours(body: BehaviourSettings) -> Any:
    """Change the behaviours' settings. Omitted fields keep their values."""
    # pydantic would read a number as an address.
    if not all(isinstance(network, str) for network in request.get_json().get("home_networks", ())):
        raise InputError("Give each home network as text, such as 10.0.0.0/8.")
    current = configuration.locked_behaviours()
    settings = current.model_dump()
    for name, sent in body.model_dump(exclude_unset=True).items():
        settings[name] = settings[name] | sent if isinstance(sent, dict) else sent
    configuration.tune_behaviours(current, BehaviourSettings.model_validate(settings), who())
    return site.behaviour_settings()


@routes.delete("/behaviours", ADMIN, BehaviourSettings)
def reset_behaviours() -> Any:
    """Return the behaviours to their defaults. The home networks stay."""
    current = configuration.locked_behaviours()
    configuration.tune_behaviours(current, configuration.default_behaviours(current), who())
    return site.behaviour_settings()


def _shown(sensor: tables.Sensor) -> dict[str, Any]:
    return fields(
        sensor,
        ApiSensor,
        diagnosis=diagnose(sensor),
        figures=sensor.health,
        backlog=backlog_of(sensor),
        visibility=visibility_of(sensor),
        baseline=status_of(sensor),
    )
