"""The dashboard's lines about Flowglass itself: its sensors, jobs and model."""

from typing import Any

import sqlalchemy as sa
from dash import html
from flask import url_for

from app.charts.dash_components import nothing, panel, tag
from app.dashboard.summary import TOP
from app.jobs.queue import ACTIVE
from app.sensors.health import diagnose
from app.store import site
from app.store.database import db
from app.store.site import all_sensors
from app.store.tables import Job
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
