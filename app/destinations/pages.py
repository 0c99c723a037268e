from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for

from app.accounts.access import ADMIN, ANALYST, VIEWER, allow, who
from app.destinations import file, kinds, setup, webhook
from app.store import outbox
from app.store.database import db
from app.store.tables import Incident
from app.store.tables.destinations import Delivery, Destination
from app.web import concurrent_edits, forms
from ml.errors import InputError

pages = Blueprint("destinations", __name__, url_prefix="/destinations")
pages.add_app_template_global(outbox.deliveries_of)


@pages.context_processor
def _context() -> dict[str, Any]:
    return {
        "kinds": kinds.KINDS,
        "shown_address": kinds.shown_address,
        "for_people": kinds.FOR_PEOPLE,
        "advice": webhook.advice,
        "export_dir": file.folder,
        "missing_secrets": webhook.missing_secrets,
    }


@pages.get("")
@allow(ADMIN)
def index() -> str:
    destinations = db.session.scalars(setup.all_destinations()).all()
    return render_template("destinations/index.html", destinations=destinations, backlogs=outbox.backlogs())


@pages.route(f"/new/<any({', '.join(kinds.KINDS)}):kind>", methods=["GET", "POST"])
@allow(ADMIN)
def add(kind: str) -> Any:
    if request.method == "GET":
        return render_template("destinations/new.html", kind=kind)
    try:
        destination, secret = setup.add_destination(forms.options_from_form(setup.DestinationOptions, kind=kind), who())
    except InputError as error:
        db.session.rollback()
        return render_template("destinations/new.html", kind=kind, problem=str(error)), 400
    return _with_secret(destination, secret) if secret else _back(destination)


@pages.route("/<int:destination_id>", methods=["GET", "POST"])
@allow(ADMIN)
def show(destination_id: int) -> Any:
    destination = db.get_or_404(Destination, destination_id)
    if request.method == "GET":
        return _page(destination)
    try:
        setup.change_destination(destination, _posted_change(destination), who())
    except InputError as error:
        db.session.rollback()
        return _page(destination, str(error)), 409 if isinstance(error, concurrent_edits.StaleError) else 400
    flash(f"Saved {destination.name}.", "success")
    return _back(destination)


@pages.post("/<int:destination_id>/test")
@allow(ADMIN)
def test(destination_id: int) -> Any:
    destination = db.get_or_404(Destination, destination_id)
    if failure := setup.send_test(destination, who()):
        flash(f"The test did not reach {destination.name}. {failure}", "danger")
    else:
        unsure = " UDP gives no receipt, so look for it there." * destination.address.startswith("udp:")
        if advice := webhook.advice(destination):
            flash(f"{destination.name} took a test notice. {advice}", "warning")
        else:
            flash(f"A test notice went to {destination.name}.{unsure}", "success")
    return _back(destination)


@pages.post("/<int:destination_id>/retry")
@allow(ADMIN)
def retry(destination_id: int) -> Any:
    outbox.retry(destination := db.get_or_404(Destination, destination_id))
    return _back(destination)


@pages.post("/<int:destination_id>/resend")
@allow(ADMIN)
def resend(destination_id: int) -> Any:
    setup.resend_refused(destination := db.get_or_404(Destination, destination_id), who())
    return _back(destination)


@pages.post("/<int:destination_id>/secret")
@allow(ADMIN)
def renew_secret(destination_id: int) -> str:
    destination = db.get_or_404(Destination, destination_id)
    return _with_secret(destination, setup.renew_secret(destination, who()))


@pages.post("/<int:destination_id>/delete")
@allow(ADMIN)
def delete(destination_id: int) -> Any:
    setup.delete_destination(destination := db.get_or_404(Destination, destination_id), who())
    flash(f"Deleted {destination.name}.", "success")
    return redirect(url_for(".index"))


@pages.post("/deliveries/<int:delivery_id>/skip")
@allow(ADMIN)
def skip(delivery_id: int) -> Any:
    outbox.skip(delivery := db.get_or_404(Delivery, delivery_id), who())
    return _back(delivery.destination)


@pages.get("/incidents/<int:incident_id>")
@allow(VIEWER)
def of_incident(incident_id: int) -> str:
    return render_template("destinations/incident.html", incident=db.get_or_404(Incident, incident_id))


@pages.post("/<int:destination_id>/send/<int:incident_id>")
@allow(ANALYST)
def send(destination_id: int, incident_id: int) -> Any:
    setup.send_now(db.get_or_404(Incident, incident_id), destination_id, who())
    return redirect(
        forms.local_url(request.referrer or url_for("triage.show", incident_id=incident_id)) + "#deliveries"
    )


def _page(destination: Destination, problem: str | None = None) -> str:
    page = db.paginate(outbox.waiting_for(destination), per_page=10, error_out=False)
    refused = db.paginate(setup.refused_by(destination), page=1, per_page=5, error_out=False)
    shown = setup.ShownDestination.of(destination)
    return render_template(
        "destinations/show.html", destination=destination, page=page, refused=refused, shown=shown, problem=problem
    )


def _posted_change(destination: Destination) -> setup.DestinationChange:
    """Only the fields that this user changed, however old the page is."""
    given: dict[str, Any] = {"authority": request.form.get("authority")}
    if "forget" in request.form:
        given["authorization"] = ""
    posted = forms.options_from_form(setup.DestinationChange, **given).model_dump(exclude_none=True)
    setup.lock(destination)
    current = setup.ShownDestination.of(destination)
    merged = concurrent_edits.merged(setup.ShownDestination.model_construct(**posted), current)
    return setup.DestinationChange(**{name: value for name, value in merged if value != getattr(current, name)})


def _with_secret(destination: Destination, secret: str) -> str:
    """The answer to the POST itself, since a flashed message would put the secret in a cookie."""
    return render_template("destinations/secret.html", destination=destination, secret=secret)


def _back(destination: Destination) -> Any:
    return redirect(url_for(".show", destination_id=destination.id))
