"""The dashboard's account of a shift."""

from typing import Any

from dash import html
from flask import url_for

from app.charts.dash_components import tag
from app.dashboard.summary import Handover
from app.store.database import db
from app.store.tables import Change
from app.triage.changes import only_incident, summary
from app.triage.search import Search
from app.web import formatting

LONGEST_NOTE = 240


def lines(handover: Handover, run: int | None) -> list[Any]:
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
