"""The dashboard's lines of text: the state of sensors, jobs and the model, and the shift handover."""

from typing import Any

import sqlalchemy as sa
from dash import html
from flask import url_for

from app.charts.dash_components import nothing, panel, tag
from app.dashboard.summary import TOP, Handover
from app.jobs.queue import ACTIVE
from app.sensors.health import diagnose
from app.store import site
from app.store.database import db
from app.store.site import all_sensors
from app.store.tables import Change, Job
from app.triage.changes import only_incident, summary
from app.triage.search import Search
from app.web import formatting


def sensors() -> Any:
    lines = []
    for sensor in all_sensors():
        health = diagnose(sensor)
        words = sensor.name if health.healthy else f"{sensor.name}: {health.sentence}"
        lines.append(html.A([tag(health.state), f" {words}"], href=url_for("sensors.index")))
    return html.Div(lines, className="health mb-3") if lines else None


def work() -> list[Any]:
    return [_jobs(), _model()]


def _jobs() -> Any:
    lines = [
        html.Li([html.A(job.title, href=url_for("jobs.show", job_id=job.id)), html.Span(_progress(job))])
        for job in db.session.scalars(sa.select(Job).where(ACTIVE).order_by(Job.id).limit(TOP))
    ]
    return panel("Running jobs", html.Ul(lines, className="facts") if lines else nothing("None."), width="col-md-6")


def _progress(job: Job) -> str:
    return formatting.stage(job) + f", {job.progress:.0%}" * (job.state == "running")


def _model() -> Any:
    model = site.active_model()
    if model is None:
        return panel("Active model", nothing("None yet. Behaviours alert without one."), width="col-md-6")
    figures = {"Attacks flagged": "recall", "Benign flows flagged": "false_positive_rate"}
    lines = [html.Li([label, html.Span(formatting.share(model.metrics[key]))]) for label, key in figures.items()]
    name = html.Li(html.A(formatting.source(model), href=url_for("models.show", model_id=model.id)))
    return panel(
        "Active model", html.Ul([name, *lines], className="facts"), hint="On its own test part.", width="col-md-6"
    )


LONGEST_NOTE = 240


def handover_lines(handover: Handover, run: int | None) -> list[Any]:
    arrivals = Search(state="current", run=run, arrived_since=handover.since, arrived_until=handover.until)
    raised = [
        html.A(tag(f"{incidents:,} {name}", name), href=url_for("triage.index", **arrivals.arguments(severity=name)))
        for name, incidents in handover.raised.items()
        if incidents
    ]
    facts = [html.Li(["Raised", html.Span(raised or "nothing", className="d-flex gap-1")])]
    for user, done in handover.work.items():
        facts.append(html.Li([html.Strong(user), html.Span("; ".join(f"{what} ×{n:,}" for what, n in done.items()))]))
    if handover.suppressions:
        everything = html.A("see all", href=url_for("suppressions.index"))
        facts.append(html.Li(["Suppressions", html.Span([f"{handover.suppressions:,} new; ", everything])]))
    facts += [_note(db.session.get_one(Change, change)) for change in handover.notes]
    until = formatting.moment(handover.until) if handover.until else "now"
    return [
        html.P(f"From {formatting.moment(handover.since)} to {until}, {formatting.zone()}.", className="hint"),
        html.Ul(facts, className="facts scrolls", tabIndex=0),
    ]


def _note(change: Change) -> Any:
    incident = only_incident(change)
    about = html.A(incident.title, href=url_for("triage.show", incident_id=incident.id)) if incident else None
    note = change.note[:LONGEST_NOTE] + "…" * (len(change.note) > LONGEST_NOTE)
    said = f"{change.user} {summary(change, counted=not incident)}: {note}"
    return html.Li([about, html.Div(said, className="hint note mb-0")], className="d-block")
