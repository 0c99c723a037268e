from typing import Any

import sqlalchemy as sa
from flask import Blueprint, redirect, render_template, request, send_file, url_for

from app.accounts.access import VIEWER, allow
from app.exports.pages import asked_zone
from app.search.flows import FlowSearch, find_flows, searched_runs, write_found
from app.store import files
from app.store.database import db
from app.store.flow_fields import LISTED, without_empty_scores
from app.store.runs import flows_at, run_columns
from app.store.site import all_sensors
from app.store.tables import Run
from app.web import forms
from app.web.formatting import PROTOCOLS, source, zone
from ml.errors import InputError

pages = Blueprint("search", __name__)
OFFERED_RUNS = 100


@pages.get("/flows")
@allow(VIEWER)
def index() -> Any:
    search, found, problem = None, None, None
    try:
        found = find_flows(search := _asked(), forms.PAGE_SIZE)
    except InputError as error:
        problem = str(error)
    flows = found.flows.to_pylist() if found else []
    shown = db.session.scalars(sa.select(Run).where(Run.id.in_({flow["run_id"] for flow in flows})))
    page = render_template(
        "search/index.html",
        search=search,
        found=found,
        problem=problem,
        flows=flows,
        full=len(flows) == forms.PAGE_SIZE,
        sources={run.id: source(run) for run in shown},
        choices=_sources(search),
        protocols=PROTOCOLS,
    )
    return page, 400 if problem else 200


@pages.get("/flows.csv")
@allow(VIEWER)
def download() -> Any:
    with files.scratch_folder() as folder:
        write_found(_asked(), folder / "flows.csv", asked_zone())
        return send_file((folder / "flows.csv").open("rb"), "text/csv", as_attachment=True, download_name="flows.csv")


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
    page = forms.RowPages(_asked().rows(found))
    flows = without_empty_scores(flows_at(found, page.items, LISTED), found).to_pylist()
    return render_template("search/run.html", run=found, page=page, flows=flows, columns=run_columns(found))


def _asked() -> FlowSearch:
    given = {name: value.strip() for name, value in request.args.items() if value.strip()}
    return forms.validated(FlowSearch, {"zone": zone().key} | given)


def _sources(search: FlowSearch | None) -> list[tuple[str, str]]:
    scored = sa.select(Run).where(searched_runs(), Run.kind == "scoring").order_by(Run.id.desc()).limit(OFFERED_RUNS)
    runs = list(db.session.scalars(scored))
    if search and search.source and search.source.startswith("run-"):
        runs += filter(None, [db.session.get(Run, int(search.source[4:]))])
    sensors = [(f"sensor-{sensor.id}", f"sensor {sensor.name}") for sensor in all_sensors()]
    return sensors + list({f"run-{each.id}": source(each) for each in runs}.items())
