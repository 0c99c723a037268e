from itertools import pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for
from pydantic import BaseModel

from app.accounts.access import ANALYST, VIEWER, allow, from_script, who
from app.charts import activity
from app.sensors.health import diagnose
from app.store import incidents as store
from app.store.daily_budget import daily_budget
from app.store.database import db, now
from app.store.flow_fields import LISTED
from app.store.hosts import names_of
from app.store.runs import flows_at, still_stored
from app.store.site import all_sensors
from app.store.tables import Change, Incident, Run, SavedView
from app.store.tables.incidents import CURRENT
from app.triage import changes, queue
from app.triage import saved_searches as views
from app.triage.direction import direction, technique_of
from app.triage.search import Moment, Search
from app.web import forms
from app.web.concurrent_edits import StaleError
from ml.correlation.incidents import SEVERITIES
from ml.errors import InputError

pages = Blueprint("triage", __name__)
pages.add_app_template_global(direction)
pages.add_app_template_filter(changes.summary)
STRONGEST_SHOWN = 10


class _QueueSelection(BaseModel):
    """The queue's ticked rows as `id:revision`, or else all that matched when their count was shown."""

    chosen: list[str] = []
    as_of: Moment | None = None

    @property
    def revisions(self) -> dict[int, int]:
        try:
            return {int(number): int(revision) for number, revision in (each.split(":") for each in self.chosen)}
        except ValueError:
            raise InputError("Choose incidents by ticking them.") from None


@pages.get("/triage")
@allow(VIEWER)
def index() -> Any:
    shown_at = now()
    try:
        search, problem = forms.options_from_query(Search), None
    except InputError as error:
        search, problem = Search(), str(error)
    page = None if problem else queue.QueuePage(search, request.args.get("page", 1, int), forms.PAGE_SIZE)
    return render_template(
        "triage/index.html",
        search=search,
        problem=problem,
        page=page,
        shown_at=shown_at,
        names=names_of(host for each in page or [] for host in (each.top_source, each.top_target)),
        families=queue.families(),
        runs=store.runs_with_incidents(),
        sensors=[(sensor, diagnose(sensor)) for sensor in all_sensors()],
        scored=db.session.scalar(sa.select(Run.id).where(Run.kind.in_(("scoring", "sensor"))).limit(1)),
        severities=SEVERITIES[::-1],
        current=CURRENT,
        verdicts=changes.VERDICTS,
        owners=changes.owners(),
        views=views.views_of(who()),
        budget=daily_budget(),
        export_query=search.arguments(),
    )


@pages.post("/triage")
@allow(ANALYST)
def change_several() -> Any:
    search, chosen = forms.options_from_query(Search), forms.options_from_form(_QueueSelection)
    back = url_for(".index", **search.arguments())
    if chosen.as_of and not chosen.chosen:
        return _done(changes.change_matching(search, chosen.as_of, _action(), who()), back)
    try:
        return _done(changes.change_incidents(chosen.revisions, _action(), who()), back)
    except StaleError as error:
        if not from_script():
            raise
        # The analyst has now been told, so the same action may be repeated.
        return {"error": str(error), "revisions": changes.revisions_of(Incident.id.in_(chosen.revisions))}, 409


@pages.post("/changes/<int:change_id>/undo")
@allow(ANALYST)
def undo(change_id: int) -> Any:
    change = db.get_or_404(Change, change_id)
    undoing, search = changes.undo(change, who()), forms.options_from_query(Search)
    only = changes.only_incident(change)
    back = _address(only.id if only else None, search)
    left = change.incidents - undoing.incidents
    return _done(undoing, back, f" {left:,} that someone has changed since stay as they are." * bool(left))


@pages.get("/incidents/<int:incident_id>")
@allow(VIEWER)
def show(incident_id: int) -> str:
    incident = db.get_or_404(Incident, incident_id)
    members = store.member_rows(incident)
    rows = still_stored(incident.run, members)
    strongest = still_stored(incident.run, np.array([row for row, _ in incident.alerts], int))[:STRONGEST_SHOWN]
    everything = "page" in request.args or not len(strongest)
    page = forms.RowPages(rows if everything else strongest)
    return render_template(
        "triage/show.html",
        incident=incident,
        run=incident.run,
        context=forms.options_from_query(Search).arguments(),
        page=page,
        everything=everything,
        stored=len(rows),
        ended=len(members),
        flows=flows_at(incident.run, page.items, LISTED).to_pylist(),
        timeline=_timeline(incident),
        hint=technique_of(incident),
        names=names_of(host.address for host in incident.hosts),
        related=queue.related(incident),
        earlier=queue.earlier_verdicts(incident),
        owners=changes.owners(),
        export_query={"id": incident.id, "state": "any"},
    )


@pages.post("/incidents/<int:incident_id>")
@allow(ANALYST)
def change_one(incident_id: int) -> Any:
    incident, search = db.get_or_404(Incident, incident_id), forms.options_from_query(Search)
    try:
        change = changes.change_incidents({incident.id: request.form.get("revision", -1, int)}, _action(), who())
    except InputError as error:
        # Shown again in place, so that the note is not lost.
        db.session.rollback()
        flash(str(error), "danger")
        return show(incident_id), 409 if isinstance(error, StaleError) else 400
    moves_on = request.form["do"].partition(":")[0] in ("verdict", "archive")
    return _done(change, _beside(incident, search) if moves_on else request.full_path.rstrip("?"))


@pages.get("/incidents/<int:incident_id>/<any(next, previous):way>")
@allow(VIEWER)
def step(incident_id: int, way: str) -> Any:
    incident = db.get_or_404(Incident, incident_id)
    return redirect(_beside(incident, forms.options_from_query(Search), backwards=way == "previous"))


@pages.post("/views")
@allow(VIEWER)
def save_view() -> Any:
    view = views.save_view(forms.options_from_form(views.ViewOptions), forms.options_from_query(Search), who())
    return redirect(f"{url_for('.index')}?{view.query}")


@pages.post("/views/<int:view_id>/delete")
@allow(VIEWER)
def delete_view(view_id: int) -> Any:
    views.delete_view(db.get_or_404(SavedView, view_id), who())
    return redirect(url_for(".index"))


def _action() -> changes.Action:
    """A button's value names the action and, after a colon, its verdict or owner."""
    action, _, value = request.form["do"].partition(":")
    named = {"verdict" if action == "verdict" else "owner": value} if value else {}
    return forms.options_from_form(changes.Action, action=action, **named)


def _done(change: Change, then: str, more: str = "") -> Any:
    words = changes.summary(change)
    context = forms.options_from_query(Search).arguments()
    named = f" {only.title}" if (only := changes.only_incident(change)) else ""
    done = {
        "message": f"{words[0].upper()}{words[1:]}.{more}{named}",
        "undo": url_for(".undo", change_id=change.id, **context) if change.undoable else None,
        "offer": url_for("suppressions.new", incident=only.id) if only and change.verdict == "expected" else None,
    }
    if from_script():
        return done | {"revisions": changes.revisions_after(change)}
    flash(done, "done")  # type: ignore[arg-type]
    return redirect(then)


def _beside(incident: Incident, search: Search, *, backwards: bool = False) -> str:
    """The address of the neighbour in the queue, or of the queue if there is none."""
    return _address(search.beside(incident, backwards=backwards), search)


def _address(incident_id: int | None, search: Search) -> str:
    return url_for(".show" if incident_id else ".index", incident_id=incident_id, **search.arguments())


def _timeline(incident: Incident) -> Any:
    if len(incident.activity) < 2:
        return None
    seconds = [each.second for each in incident.activity]
    # The stored spans are equal, so the smallest gap between two of them is their length.
    step = min(later - earlier for earlier, later in pairwise(seconds))
    return activity.timeline({incident.family: {each.second: each.flows for each in incident.activity}}, step, 190)
