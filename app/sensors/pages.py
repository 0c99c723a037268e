from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for

from app.accounts.access import ADMIN, VIEWER, allow, who
from app.adaptation.drift import drift_of
from app.sensors import configuration
from app.sensors.baselines import actions as baselines
from app.sensors.baselines.status import status_of
from app.sensors.health import backlog_of, diagnose
from app.sensors.registrations import NO_RIGHTS, grant_command, latest_run, lock_sensor, watched_interfaces
from app.sensors.shedding import describe
from app.sensors.stats import SensorStats
from app.store import site
from app.store.database import db, settings
from app.store.models import all_models, refusal
from app.store.runs import stored_by
from app.store.site import all_sensors
from app.store.tables import Sensor
from app.web import forms
from app.web.concurrent_edits import StaleError, merged
from ml.detection.contract import DetectorSettings
from ml.detection.settings import BehaviourSettings
from ml.errors import InputError
from ml.flows.capture.live import interfaces

pages = Blueprint("sensors", __name__)
BEHAVIOURS = {
    name: field.annotation
    for name, field in BehaviourSettings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, DetectorSettings)
}


@pages.get("/sensors")
@allow(VIEWER)
def index(problem: str | None = None, editing: Sensor | None = None) -> str:
    """With a `problem`, the form that was refused keeps what was typed: that of `editing`, or else the new sensor's."""
    models, watched = all_models(), watched_interfaces()
    return render_template(
        "sensors/index.html",
        sensors=all_sensors(),
        diagnose=diagnose,
        describe_shed=describe,
        figures_of=SensorStats.model_validate,
        options_of=configuration.options_of,
        backlog_of=backlog_of,
        latest_run=latest_run,
        stored_by=stored_by,
        drift_of=drift_of,
        status_of=status_of,
        interfaces=[each for each in interfaces.list_interfaces() if each.name not in watched],
        can_capture=interfaces.can_capture(),
        no_rights=NO_RIGHTS,
        grant=lambda interface: grant_command(interface, settings().data_dir),
        models=models,
        packet_models=[model for model in models if not refusal(model, None)],
        problem=problem,
        editing=editing,
    )


@pages.post("/sensors")
@allow(ADMIN)
def save() -> Any:
    """Both forms post to the page's own address, so that the page can be drawn again with a refusal."""
    sensor = db.get_or_404(Sensor, request.form.get("sensor", 0, int)) if "sensor" in request.form else None
    try:
        if sensor:
            _edit(sensor)
        else:
            _add(forms.options_from_form(configuration.InterfaceConfig))
    except InputError as error:
        status = _refuse(error)
        return index(str(error), sensor), status
    return redirect(url_for(".index"))


@pages.post("/sensors/<int:sensor_id>/<any(start, stop):order>")
@allow(ADMIN)
def switch(sensor_id: int, order: str) -> Any:
    configuration.configure_sensor(
        db.get_or_404(Sensor, sensor_id), configuration.SensorConfig(wanted=order == "start"), who()
    )
    return redirect(url_for(".index"))


@pages.post("/sensors/<int:sensor_id>/baseline/<any(on, off):order>")
@allow(ADMIN)
def switch_learning(sensor_id: int, order: str) -> Any:
    orders = configuration.SensorConfig(baseline_learning=order == "on")
    configuration.configure_sensor(db.get_or_404(Sensor, sensor_id), orders, who())
    return redirect(url_for(".index"))


@pages.post("/sensors/<int:sensor_id>/baseline/roll-back")
@allow(ADMIN)
def roll_back(sensor_id: int) -> Any:
    baselines.roll_back(db.get_or_404(Sensor, sensor_id), forms.options_from_query(baselines.Rollback), who())
    flash("Rolled back. Earlier alerts keep their model, and can still be explained.", "success")
    return redirect(url_for(".index"))


@pages.post("/sensors/<int:sensor_id>/remove")
@allow(ADMIN)
def remove(sensor_id: int) -> Any:
    configuration.remove_sensor(sensor := db.get_or_404(Sensor, sensor_id), who())
    flash(f"Removed the sensor {sensor.name}. Its incidents and flows stay until retention clears them.", "success")
    return redirect(url_for(".index"))


@pages.route("/behaviours", methods=["GET", "POST"])
@allow(ADMIN)
def behaviours() -> Any:
    problem, status = None, 200
    if request.method == "POST":
        try:
            current = configuration.locked_behaviours()
            posted = configuration.default_behaviours(current) if "reset" in request.form else _behaviours_from_form()
            configuration.tune_behaviours(current, merged(posted, current), who())
        except InputError as error:
            problem, status = str(error), _refuse(error)
        else:
            flash("Saved. Sensors use these settings at once, and datasets when they are next scored.", "success")
            return redirect(url_for(".behaviours"))
    current = site.behaviour_settings()
    return render_template("sensors/behaviours.html", current=current, behaviours=BEHAVIOURS, problem=problem), status


def _add(watching: configuration.InterfaceConfig) -> None:
    if watching.interface in watched_interfaces():
        raise InputError(f"{watching.interface} already has a sensor, so nothing was changed. Edit that one.")
    configuration.watch_interface(watching, who())


def _edit(sensor: Sensor) -> None:
    lock_sensor(sensor)
    options = merged(forms.options_from_form(configuration.SensorOptions), configuration.options_of(sensor))
    configuration.configure_sensor(sensor, configuration.SensorConfig(**options.model_dump()), who())


def _refuse(error: InputError) -> int:
    """Undo what the request has changed, and return its status."""
    db.session.rollback()
    return 409 if isinstance(error, StaleError) else 400


def _behaviours_from_form() -> BehaviourSettings:
    tunings: dict[str, Any] = {name: forms.options_from_form(model, f"{name}.") for name, model in BEHAVIOURS.items()}
    return forms.options_from_form(BehaviourSettings, **tunings)
