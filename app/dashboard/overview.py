"""The dashboard's figures. Each leads to the incidents that it counts."""

from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import parse_qsl

import dash
import sqlalchemy as sa
from dash import Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate
from flask import url_for

from app.cases.queue import hosts_at_risk
from app.charts import activity, style
from app.charts.dash_components import chart, nothing, panel, table, tag, tile
from app.dashboard import status
from app.dashboard.summary import AGES, TOP, DashboardSummary, Scope, summarise
from app.store.database import db, now
from app.store.hosts import names_of
from app.store.tables import Change, Incident, Suppression
from app.triage.search import NOBODY, Search
from app.web import formatting, forms
from ml.detection.techniques import DISCOVERY, SCANNING
from ml.errors import InputError

REFRESH_MILLISECONDS = 3_000
MOST_AT_RISK = 5


def layout(query: str) -> list[Any]:
    version = _version()
    return [
        html.Div(status.sensors(), id="health"),
        html.Div(_figures(query), id="figures"),
        html.Div(status.work(), id="work", className="row g-3 mt-0"),
        dcc.Store("drawn", data=version),
        dcc.Interval("tick", REFRESH_MILLISECONDS),
    ]


def add_callbacks(app: dash.Dash) -> None:
    tick = Input("tick", "n_intervals")

    @app.callback(
        Output("figures", "children"),
        Output("drawn", "data"),
        tick,
        State("address", "search"),
        State("drawn", "data"),
        prevent_initial_call=True,
    )
    def figures(_tick: int, query: str, drawn: str) -> tuple[Any, str]:
        if (version := _version()) == drawn:
            raise PreventUpdate
        return _figures(query), version

    @app.callback(Output("health", "children"), Output("work", "children"), tick, prevent_initial_call=True)
    def work(_tick: int) -> tuple[Any, Any]:
        return status.sensors(), status.work()


def _version() -> str:
    """Differs when incidents arrive, grow or change, and each minute, as they age."""
    queue = sa.select(sa.func.count(), sa.func.sum(Incident.flows), sa.func.sum(Incident.severity))
    newest = [db.session.scalar(sa.select(sa.func.max(each.id))) for each in (Incident, Change, Suppression)]
    return str([*db.session.execute(queue.where(Search().in_state())).one(), *newest, f"{now():%H:%M}"])


def _figures(query: str) -> list[Any]:
    try:
        search = forms.validated(Scope, dict(parse_qsl((query or "").lstrip("?")))).search()
    except InputError as error:
        return [html.Div(str(error), className="alert alert-danger", role="alert")]
    summary = summarise(search, formatting.zone())

    def triage(**filters: Any) -> str:
        return url_for("triage.index", **search.arguments(**filters))

    panels = [
        panel("Waiting, by severity and age", _ages(summary, triage), width="col-xl-5"),
        panel("Trend", _trend(summary, search, triage), width="col-xl-7"),
        panel(
            "Top families",
            _families(summary, triage),
            hint="Each with the ATT&CK technique that it is consistent with.",
            width="col-xl-7",
        ),
        panel("Handover", *status.handover_lines(summary.handover, search.run), width="col-xl-5", id="handover"),
        panel("Top sources", _hosts(summary.sources, "source", triage), width="col-md-6"),
        panel("Top targets", _hosts(summary.targets, "target", triage), width="col-md-6"),
    ]
    return [
        panel("Hosts most at risk", _at_risk(search), width="mb-3", id="at-risk"),
        html.Div(_tiles(summary, triage), className="tiles"),
        html.Div(panels, className="row g-3"),
    ]


def _at_risk(search: Search) -> Any:
    found = hosts_at_risk(search, MOST_AT_RISK)
    known, lines = names_of(address for address, _ in found), []
    for address, case in found:
        about: list[Any] = [
            html.A(
                address,
                href=url_for("hosts.show", address=address),
                className="address fw-semibold text-decoration-underline",
            ),
            f" {known[address].name} · " if address in known and known[address].name else " · ",
            html.A(
                f"Case {case.id}", href=url_for("cases.show", case_id=case.id), className="text-decoration-underline"
            ),
            html.Span(" · ".join(["", *case.tactics, f"{case.waiting:,} waiting"]), className="hint"),
        ]
        lines.append(html.Li([tag(case.severity), html.Div(about)], className="listed"))
    return html.Ul(lines, className="facts") if lines else nothing("No inside host has a case in the queue.")


def _tiles(summary: DashboardSummary, triage: Any) -> list[Any]:
    count, states = formatting.count, summary.states
    escalated, false = states.get("escalated", 0), summary.verdicts.get("false positive", 0)
    judged = false + summary.verdicts.get("true positive", 0)
    return [
        tile(
            "Open incidents",
            count(states.get("open", 0) + escalated),
            f"from {count(summary.flows, 'alerting flow')}",
            triage(),
        ),
        tile("High severity", count(sum(summary.ages["high"].values())), "", triage(severity="high")),
        tile("Escalated", count(escalated), "", triage(state="escalated")),
        tile("Without an owner", count(summary.unowned), "", triage(owner=NOBODY)),
        tile("Held back", count(states.get("held", 0)), "over the day's budget", triage(state="held")),
        tile(
            "False positives",
            f"{false / judged:.0%}" if judged else formatting.NOTHING,
            f"{count(false)} of {count(judged, 'verdict')}" if judged else "no verdicts yet",
            triage(state="current", verdict="false positive"),
        ),
    ]


def _ages(summary: DashboardSummary, triage: Any) -> Any:
    def cell(severity: str, age: str) -> Any:
        until, since = (hours and (now() - timedelta(hours=hours)).isoformat(timespec="seconds") for hours in AGES[age])
        link = triage(severity=severity, arrived_since=since, arrived_until=until or None)
        incidents = summary.ages[severity].get(age)
        return html.A(formatting.count(incidents), href=link, className="fs-5") if incidents else formatting.NOTHING

    return table(["Severity", *AGES], [[tag(name), *(cell(name, age) for age in AGES)] for name in summary.ages])


def _trend(summary: DashboardSummary, search: Search, triage: Any) -> Any:
    def link(severity: str, second: int) -> str:
        end = datetime.fromtimestamp(activity.bar_end(second, summary.step, formatting.zone()), UTC)
        start, until = datetime.fromtimestamp(second, UTC), min(end, search.until or end)
        return triage(severity=severity, began_since=start.isoformat(), until=until.isoformat(), state="current")

    if not summary.trend:
        return nothing("No incidents in this range, or none with a time.")
    return chart(activity.timeline(summary.trend, summary.step, 240, link, style.SEVERITIES, "Incidents"), "trend")


def _families(summary: DashboardSummary, triage: Any) -> Any:
    rows = []
    for family in summary.families[:TOP]:
        hint, judged = family.hint, family.true_positives + family.false_positives
        inside = f", or {DISCOVERY.technique} from inside" * (hint is SCANNING)
        name = [
            html.A(family.name, href=triage(family=family.name)),
            html.Div(f"{hint.technique} {hint.name}{inside}", className="hint mb-0") if hint else None,
        ]
        false = f"{family.false_positives:,} of {judged:,}" if judged else formatting.NOTHING
        rows.append([name, formatting.count(family.queued), formatting.count(family.flows), false])
    headings = ["Family", "Open", "Flows", "False positives"]
    return table(headings, rows) if rows else nothing("No incidents in this range.")


def _hosts(hosts: dict[str, int], side: str, triage: Any) -> Any:
    known = names_of(hosts)
    lines = [
        html.Li(
            [
                html.Span(
                    [
                        html.A(address, href=url_for("hosts.show", address=address), className="address"),
                        f" {known[address].name}" if address in known else None,
                    ]
                ),
                html.A(formatting.count(incidents, "incident"), href=triage(address=address, side=side)),
            ]
        )
        for address, incidents in hosts.items()
    ]
    return html.Ul(lines, className="facts") if lines else nothing("No open incident has an address.")
