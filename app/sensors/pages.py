from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for

from app import forms
from app.accounts.access import ADMIN, VIEWER, allow, who
from app.learning.drift import drift_of
from app.sensors.figures import Figures
from app.sensors.health import backlog_of, diagnose
from app.sensors.orders import Orders, Watching, order_sensor, tune_behaviours, watch_interface
from app.sensors.rights import grant_command
from app.store import site
from app.store.database import db, settings
from app.store.models import all_models, refusal
from app.store.sensors import NO_RIGHTS, all_sensors, latest_run
from app.store.tables import Sensor
from ml.behaviours.settings import BehaviourSettings, Tuning
from ml.errors import InputError
from ml.flows.capture import interfaces

pages = Blueprint("sensors", __name__)
BEHAVIOURS = {
    name: field.annotation
    for name, field in BehaviourSettings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Tuning)
}


@pages.get("/sensors")
@allow(VIEWER)
def index() -> str:
    models = all_models()
    return render_template(
        "sensors/index.html",
        sensors=all_sensors(),
        diagnose=diagnose,
        figures_of=Figures.model_validate,
        backlog_of=backlog_of,
        latest_run=latest_run,
        drift_of=drift_of,
        interfaces=interfaces.list_interfaces(),
        can_capture=interfaces.can_capture(),
        no_rights=NO_RIGHTS,
        grant=lambda interface: grant_command(interface, settings().data_dir),
        models=models,
        packet_models=[model for model in models if not refusal(model, None)],
    )


@pages.post("/sensors")
@allow(ADMIN)
def start() -> Any:
    watch_interface(forms.options_from_form(Watching), who())
    return redirect(url_for(".index"))


@pages.post("/sensors/<int:sensor_id>/<any(start, stop):order>")
@allow(ADMIN)
def switch(sensor_id: int, order: str) -> Any:
    order_sensor(db.get_or_404(Sensor, sensor_id), Orders(wanted=order == "start"), who())
    return redirect(url_for(".index"))


@pages.post("/sensors/<int:sensor_id>/model")
@allow(ADMIN)
def change_model(sensor_id: int) -> Any:
    orders = forms.validated(Orders, {"model": request.form["model"] or None})
    order_sensor(db.get_or_404(Sensor, sensor_id), orders, who())
    return redirect(url_for(".index"))


@pages.route("/behaviours", methods=["GET", "POST"])
@allow(ADMIN)
def behaviours() -> Any:
    problem = None
    if request.method == "POST":
        try:
            tune_behaviours(None if "reset" in request.form else _behaviours_from_form(), who())
        except InputError as error:
            problem = str(error)
        else:
            flash("Saved. Sensors use these settings at once, and datasets when they are next scored.", "success")
            return redirect(url_for(".behaviours"))
    current = site.behaviour_settings()
    page = render_template("sensors/behaviours.html", current=current, behaviours=BEHAVIOURS, problem=problem)
    return page, 400 if problem else 200


def _behaviours_from_form() -> BehaviourSettings:
    tunings: dict[str, Any] = {name: forms.options_from_form(model, f"{name}.") for name, model in BEHAVIOURS.items()}
    return forms.options_from_form(BehaviourSettings, **tunings)
