"""The dashboard's figures. Each leads to the incidents that it counts."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import dash
import sqlalchemy as sa
from dash import Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate
from flask import url_for

from app import wording
from app.charts import activity, style
from app.dashboard.parts import chart, nothing, panel, remembered, tile
from app.jobs.queue import ACTIVE
from app.store import site
from app.store.database import db
from app.store.incidents import runs_with_incidents
from app.store.sensors import sensor_state
from app.store.tables import Activity, Incident, IncidentHost, Job, Sensor
from app.triage.search import Search
from ml.incidents import SEVERITIES

TOP = 8
REFRESH_MILLISECONDS = 3_000


def layout() -> list[Any]:
    chooser = dcc.Dropdown(
        _sources(), id="source", placeholder="All datasets and sensors", className="chooser", **remembered()
    )
    return [
        html.Div([html.Label("Open incidents from", htmlFor="source"), chooser], className="controls"),
        html.Div(id="figures"),
        html.Div(id="work", className="row g-3 mt-0"),
        dcc.Store("drawn"),
        dcc.Interval("tick", REFRESH_MILLISECONDS),
    ]


def add_callbacks(app: dash.Dash) -> None:
    @app.callback(
        Output("figures", "children"),
        Output("source", "options"),
        Output("drawn", "data"),
        Input("source", "value"),
        Input("tick", "n_intervals"),
        State("drawn", "data"),
    )
    def figures(run: int | None, _tick: int, drawn: list[Any] | None) -> tuple[Any, Any, Any]:
        search = Search(run=run)
        totals = sa.select(sa.func.count(), sa.func.sum(Incident.flows), sa.func.sum(Incident.id))
        count, flows, checksum = db.session.execute(totals.where(*search.conditions())).one()
        if drawn == [run, count, flows, checksum]:
            raise PreventUpdate
        return _figures(search, count, flows or 0), _sources(), [run, count, flows, checksum]

    @app.callback(Output("work", "children"), Input("tick", "n_intervals"))
    def work(_tick: int) -> list[Any]:
        return [_jobs(), _model(), _sensors()]


def _sources() -> list[Any]:
    return [{"label": wording.source(each), "value": each.id} for each in runs_with_incidents()]


def _figures(search: Search, count: int, flows: int) -> list[Any]:
    chosen = search.conditions()

    def triage(**filters: Any) -> str:
        return url_for("triage.index", run=search.run, **filters)

    def totals(key: Any, measure: Any, *conditions: Any, most: int | None = None) -> dict[Any, int]:
        query = sa.select(key, measure).where(*chosen, *conditions).group_by(key).order_by(measure.desc(), key)
        return dict(db.session.execute(query.limit(most)).all())

    severities = totals(Incident.severity, sa.func.count())
    tiles = [
        tile("Open incidents", wording.count(count), f"from {wording.count(flows, 'alerting flow')}", triage()),
        *(
            tile(f"{name.capitalize()} severity", wording.count(severities.get(level, 0)), "", triage(severity=name))
            for level, name in reversed(list(enumerate(SEVERITIES)))
        ),
    ]
    if not count:
        return [html.Div(tiles, className="tiles")]

    families = totals(Incident.family, sa.func.sum(Incident.flows))
    shades = style.colours(families)
    links = [triage(family=family) for family in families]
    by_family = style.bars(families, "Alerting flows", marker_color=list(shades.values()), customdata=links)
    panels = [
        panel("Alerts over time", _timeline(chosen, triage, shades)),
        panel("By family", chart(by_family, "families"), width="col-xl-4"),
    ]
    for side in ("source", "target"):
        own = (IncidentHost.incident_id == Incident.id, IncidentHost.side == side)
        hosts = totals(IncidentHost.address, sa.func.sum(IncidentHost.flows), *own, most=TOP)
        bars = style.bars(hosts, "Alerting flows", customdata=[triage(address=host, side=side) for host in hosts])
        content = chart(bars, side) if hosts else nothing("These flows have no addresses.")
        panels.append(panel(f"Top {side}s", content, width="col-xl-4 col-md-6"))
    return [html.Div(tiles, className="tiles"), html.Div(panels, className="row g-3")]


def _timeline(chosen: list[Any], triage: Any, shades: dict[str, str]) -> Any:
    def query(*columns: Any) -> Any:
        return sa.select(*columns).select_from(Activity).join(Incident).where(*chosen)

    first, last = db.session.execute(query(sa.func.min(Activity.second), sa.func.max(Activity.second))).one()
    if first is None:
        return nothing("These flows have no times.")
    step = activity.step_for(first, last)
    start = (Activity.second - Activity.second % step).label("start")
    flows: dict[str, dict[int, int]] = defaultdict(dict)
    bars = query(Incident.family, start, sa.func.sum(Activity.flows)).group_by(Incident.family, start)
    for family, second, count in db.session.execute(bars):
        flows[family][second] = count

    def link(family: str, second: int) -> str:
        since, until = (f"{datetime.fromtimestamp(each, UTC):%Y-%m-%dT%H:%M:%S}" for each in (second, second + step))
        return triage(family=family, since=since, until=until)

    return chart(activity.timeline(flows, step, 300, link, shades), "timeline")


def _jobs() -> Any:
    lines = [
        html.Li([html.A(job.title, href=url_for("jobs.show", job_id=job.id)), html.Span(f"{job.progress:.0%}")])
        for job in db.session.scalars(sa.select(Job).where(ACTIVE).order_by(Job.id).limit(TOP))
    ]
    return panel("Running jobs", html.Ul(lines, className="facts") if lines else nothing("None."), width="col-lg-4")


def _model() -> Any:
    model = site.active_model()
    if model is None:
        return panel("Active model", nothing("None yet. Behaviours alert without one."), width="col-lg-4")
    figures = {"Attacks flagged": "recall", "Benign flows flagged": "false_positive_rate"}
    lines = [html.Li([label, html.Span(wording.share(model.metrics[key]))]) for label, key in figures.items()]
    name = html.Li(html.A(wording.source(model), href=url_for("models.show", model_id=model.id)))
    return panel(
        "Active model", html.Ul([name, *lines], className="facts"), hint="On its own test part.", width="col-lg-4"
    )


def _sensors() -> Any:
    lines = [
        html.Li([html.A(sensor.interface, href=url_for("sensors.index")), html.Span(state, className=f"tag {state}")])
        for sensor in db.session.scalars(sa.select(Sensor).order_by(Sensor.interface))
        if (state := sensor_state(sensor))
    ]
    return panel("Sensors", html.Ul(lines, className="facts") if lines else nothing("None."), width="col-lg-4")
