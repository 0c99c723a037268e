from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app import forms
from app.accounts.access import ADMIN, VIEWER, allow, who
from app.sensors.rights import grant_command
from app.store import site
from app.store.database import db, settings
from app.store.models import all_models, refusal
from app.store.sensors import NO_RIGHTS, sensor_state, want_sensor
from app.store.tables import Run, Sensor, StoredModel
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
    latest = sa.select(Run.sensor_id, sa.func.max(Run.id)).where(Run.kind == "sensor").group_by(Run.sensor_id)
    return render_template(
        "sensors/index.html",
        sensors=db.session.scalars(sa.select(Sensor).order_by(Sensor.interface)).all(),
        runs=dict(db.session.execute(latest).all()),
        state_of=sensor_state,
        interfaces=interfaces.list_interfaces(),
        can_capture=interfaces.can_capture(),
        no_rights=NO_RIGHTS,
        grant=lambda interface: grant_command(interface, settings().data_dir),
        models=[model for model in all_models() if not refusal(model, None)],
    )


@pages.post("/sensors")
@allow(ADMIN)
def start() -> Any:
    model = db.get_or_404(StoredModel, request.form.get("model", type=int)) if request.form.get("model") else None
    if model and (reason := refusal(model, None)):
        raise InputError(reason)
    sensor = want_sensor(request.form["interface"], request.form.get("filter", "").strip())
    sensor.model_id = model.id if model else None
    site.audit(who(), "started a sensor", sensor.interface)
    db.session.commit()
    return redirect(url_for(".index"))


@pages.post("/sensors/<int:sensor_id>/stop")
@allow(ADMIN)
def stop(sensor_id: int) -> Any:
    sensor = db.get_or_404(Sensor, sensor_id)
    sensor.wanted, sensor.error = False, None
    site.audit(who(), "stopped a sensor", sensor.interface)
    db.session.commit()
    return redirect(url_for(".index"))


@pages.route("/behaviours", methods=["GET", "POST"])
@allow(ADMIN)
def behaviours() -> Any:
    problem = None
    if request.method == "POST":
        try:
            site.prefer("behaviours", None if "reset" in request.form else _behaviours_from_form())
        except InputError as error:
            problem = str(error)
        else:
            site.audit(who(), "tuned the behaviours", "all sensors and scoring")
            db.session.commit()
            flash("Saved. Sensors use these settings at once, and datasets when they are next scored.", "success")
            return redirect(url_for(".behaviours"))
    current = site.behaviour_settings()
    page = render_template("sensors/behaviours.html", current=current, behaviours=BEHAVIOURS, problem=problem)
    return page, 400 if problem else 200


def _behaviours_from_form() -> dict[str, Any]:
    tunings: dict[str, Any] = {name: forms.options_from_form(model, f"{name}.") for name, model in BEHAVIOURS.items()}
    # Only what differs is stored, so the rest follows the defaults of later releases.
    return forms.options_from_form(BehaviourSettings, **tunings).model_dump(mode="json", exclude_defaults=True)
