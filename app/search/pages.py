import re
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, send_file, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.exports.pages import asked_zone
from app.search.events import EventSearch
from app.search.flows import VIEWS, FlowSearch, searched_runs
from app.search.groups import grouped
from app.search.manual_incidents import NewIncident, open_incidents
from app.search.query import GROUP_SORTS, ROW_SORTS, RecordSearch
from app.search.related_events import flow_events, incident_events, without_repeats
from app.search.results import SearchResults, find, write_found, write_rows
from app.search.terms import term_of
from app.store import files
from app.store.database import db
from app.store.flow_fields import LISTED, without_empty_scores
from app.store.runs import flow_or_404, flows_at, run_columns
from app.store.site import all_sensors
from app.store.tables import Incident, Run
from app.web import forms
from app.web.formatting import PROTOCOLS, source, zone
from app.web.row_limit import with_row_limit
from ml.errors import InputError
from ml.events.table import EVENT_COLUMNS, KINDS

pages = Blueprint("search", __name__)
pages.add_app_template_global(lambda: EVENT_COLUMNS, "event_columns")
OFFERED_RUNS = 100
PREVIEWED_EVENTS, SHOWN_EVENTS = 5, 100
SEARCHES: dict[str, type[RecordSearch]] = {"flows": FlowSearch, "events": EventSearch}
_NOT_SHARED = {"sort", "column", "value"}
"""What may mean nothing when a search of flows becomes one of events."""


@pages.app_template_test("domain")
def is_domain(name: str | None) -> bool:
    """Only such a name has a page. Other text from the network never becomes part of an address."""
    return bool(re.fullmatch(r"(?=.{1,253}$)([a-z0-9_-]+\.)+[a-z0-9_-]*[a-z][a-z0-9_-]*", name or ""))


@pages.get("/flows")
@allow(VIEWER)
@with_row_limit
def index() -> Any:
    return _list("flows")


@pages.get("/events")
@allow(VIEWER)
@with_row_limit
def events() -> Any:
    return _list("events")


@pages.get("/events/preview")
@allow(VIEWER)
def preview() -> str:
    found = find(_asked(EventSearch), PREVIEWED_EVENTS)
    return render_template("search/preview.html", found=found, events=found.rows.to_pylist())


@pages.get("/<any(flows, events):what>.csv")
@allow(VIEWER)
def download(what: str) -> Any:
    with files.scratch_folder() as folder:
        search, path = _asked(SEARCHES[what]), folder / f"{what}.csv"
        if column := _group():
            groups = grouped(search, column)
            if groups.reached:
                raise InputError("There is too much to count for one download: narrow the search, as by its times.")
            write_rows(groups.rows, path, asked_zone())
        else:
            write_found(search, path, asked_zone())
        return send_file(path.open("rb"), "text/csv", as_attachment=True, download_name=path.name)


@pages.post("/flows/incident")
@allow(ANALYST)
def open_incident() -> Any:
    chosen = [dict(zip(("run_id", "row"), each.split("_"), strict=False)) for each in request.form.getlist("flow")]
    opened = open_incidents(_asked(FlowSearch), forms.options_from_form(NewIncident, flows=chosen), who())
    if len(opened) > 1:
        flash(f"The flows come from {len(opened)} sources, and each source has an incident.", "success")
        return redirect(url_for("triage.index", family=opened[0].family))
    return redirect(url_for("triage.show", incident_id=opened[0].id))


@pages.get("/runs/<int:run_id>/flows")
@allow(VIEWER)
def run(run_id: int) -> Any:
    found = db.get_or_404(Run, run_id)
    if found.kind == "sensor":
        # Counting every match would take too long in a run that never ends.
        filters: dict[str, Any] = {
            name: value for name, value in request.args.items() if name in FlowSearch.model_fields
        }
        filters["source"] = f"run-{run_id}"
        return redirect(url_for(".index", **filters))
    page = forms.RowPages(_asked(FlowSearch).rows(found))
    flows = without_empty_scores(flows_at(found, page.items, LISTED), found).to_pylist()
    return render_template("search/run.html", run=found, page=page, flows=flows, columns=run_columns(found))


@pages.get("/runs/<int:run_id>/flows/<int:row>/events")
@allow(VIEWER)
@with_row_limit
def of_flow(run_id: int, row: int) -> str:
    return _related(flow_events(*flow_or_404(run_id, row)))


@pages.get("/incidents/<int:incident_id>/events")
@allow(VIEWER)
@with_row_limit
def of_incident(incident_id: int) -> str:
    return _related(incident_events(db.get_or_404(Incident, incident_id)))


@pages.app_template_global()
def source_names(run_ids: Any) -> dict[int, str]:
    return {run.id: source(run) for run in db.session.scalars(sa.select(Run).where(Run.id.in_(set(run_ids))))}


def _related(found: SearchResults) -> str:
    distinct = without_repeats(found.rows)
    return render_template("search/related.html", found=found, events=distinct[:SHOWN_EVENTS], distinct=len(distinct))


def _list(what: str) -> Any:
    search, found, problem, page, group = None, None, None, None, _group()
    rows: list[dict[str, Any]] = []
    try:
        search = _asked(SEARCHES[what])
        if group:
            found = grouped(search, group)
            page = forms.RowPages(range(len(found.rows)))
            rows = found.rows.take(page.items).to_pylist() if page.items else []
        else:
            # The form still holds a group's order when its user stops grouping.
            search.sort = search.sort if search.sort in ROW_SORTS else None
            found = find(search, forms.PAGE_SIZE)
            rows = found.rows.to_pylist()
    except InputError as error:
        problem = str(error)
    sorts = GROUP_SORTS if group else ROW_SORTS
    asked = search.model_dump(mode="json", exclude_none=True, exclude={"after", "view"}) if search else {}
    text = render_template(
        "search/index.html",
        what=what,
        search=search,
        asked=asked,
        shared={name: asked[name] for name in asked if name in RecordSearch.model_fields.keys() - _NOT_SHARED},
        term=term_of(search.q) if search and search.q else None,
        found=found,
        problem=problem,
        rows=rows,
        group=group,
        groups=page,
        sources={} if group else source_names(row["run_id"] for row in rows),
        choices=_sources(search),
        columns=SEARCHES[what].groupable(),
        sorts={name: words for name, words in sorts.items() if what == "flows" or name != "duration"},
        protocols=PROTOCOLS,
        kinds=KINDS,
        views=VIEWS,
    )
    return text, 400 if problem else 200


def _group() -> str | None:
    return request.args.get("group", "").strip() or VIEWS.get(request.args.get("view", ""), {}).get("group")


def _asked(model: type[forms.Options]) -> forms.Options:
    given = {name: value if name == "value" else value.strip() for name, value in request.args.items() if value.strip()}
    return forms.validated(model, {"zone": zone().key} | given)


def _sources(search: RecordSearch | None) -> list[tuple[str, str]]:
    scored = sa.select(Run).where(searched_runs(), Run.kind == "scoring").order_by(Run.id.desc()).limit(OFFERED_RUNS)
    runs = list(db.session.scalars(scored))
    if search and search.source and search.source.startswith("run-"):
        runs += filter(None, [db.session.get(Run, int(search.source[4:]))])
    sensors = [(f"sensor-{sensor.id}", f"sensor {sensor.name}") for sensor in all_sensors()]
    return sensors + list({f"run-{each.id}": source(each) for each in runs}.items())
