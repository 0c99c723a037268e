from itertools import pairwise
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app import forms
from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts import activity
from app.search.pages import LISTED
from app.store import incidents as store
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from app.triage.search import Search
from ml.errors import InputError
from ml.incidents import SEVERITIES

pages = Blueprint("triage", __name__)


@pages.get("/triage")
@allow(VIEWER)
def index() -> str:
    try:
        search = forms.validated(Search, {name: value for name, value in request.args.items() if value})
        conditions = search.conditions()
    except InputError as error:
        flash(str(error), "danger")
        search, conditions = Search(), [sa.false()]
    query = search.query().where(*conditions).options(sa.orm.selectinload(Incident.run))
    page = db.paginate(query, per_page=forms.PAGE_SIZE, error_out=False)
    if page.page > max(page.pages, 1):
        # Verdicts shorten the queue under someone who is on its last page.
        page = db.paginate(query, page=max(page.pages, 1), per_page=forms.PAGE_SIZE, error_out=False)
    return render_template(
        "triage/index.html",
        search=search,
        page=page,
        flows=db.session.scalar(sa.select(sa.func.sum(Incident.flows)).where(*conditions)),
        families=db.session.scalars(sa.select(Incident.family).distinct().order_by(Incident.family)).all(),
        runs=store.runs_with_incidents(),
        scored=db.session.scalar(sa.select(Run.id).where(Run.kind.in_(("scoring", "sensor"))).limit(1)),
        severities=SEVERITIES[::-1],
        verdicts=store.VERDICTS,
    )


@pages.get("/incidents/<int:incident_id>")
@allow(VIEWER)
def show(incident_id: int) -> str:
    incident = db.get_or_404(Incident, incident_id)
    rows, strongest = store.member_rows(incident), [row for row, _ in incident.alerts]
    everything = "page" in request.args or not strongest
    page = forms.RowPages(rows if everything else strongest)
    return render_template(
        "triage/show.html",
        incident=incident,
        page=page,
        everything=everything,
        stored=len(rows),
        flows=flows_at(incident.run, page.items, LISTED).to_pylist(),
        timeline=_timeline(incident),
        verdicts=store.VERDICTS,
        following=_following(incident),
    )


@pages.post("/incidents/<int:incident_id>")
@allow(ANALYST)
def judge(incident_id: int) -> Any:
    incident, form = db.get_or_404(Incident, incident_id), request.form
    try:
        store.record_verdict(incident, form.get("revision", -1, int), form["verdict"], form.get("note", ""), who())
    except InputError as error:
        # Shown again in place, so that the note is not lost.
        db.session.rollback()
        flash(str(error), "danger")
        return show(incident_id), 409
    flash(f"Recorded as {form['verdict']}.", "success")
    return redirect(url_for(".show", incident_id=incident.id))


def _following(incident: Incident) -> Incident | None:
    """The next open incident in the queue's own order, or the first once the end is reached."""
    others = Search().query().where(Incident.id != incident.id).limit(1)
    place = sa.tuple_(Incident.severity, Incident.flows, -Incident.id)
    later = others.where(place < (incident.severity, incident.flows, -incident.id))
    return db.session.scalar(later) or db.session.scalar(others)


def _timeline(incident: Incident) -> Any:
    if len(incident.activity) < 2:
        return None
    seconds = [each.second for each in incident.activity]
    # The stored spans are equal, so the smallest gap between two of them is their length.
    step = min(later - earlier for earlier, later in pairwise(seconds))
    return activity.timeline({incident.family: {each.second: each.flows for each in incident.activity}}, step, 200)
