from flask import Blueprint, render_template, request

from app import forms
from app.accounts.access import VIEWER, allow
from app.search.flows import FlowSearch
from app.store.database import db
from app.store.runs import flows_at, run_columns
from app.store.tables import Run
from ml.flows import table

pages = Blueprint("search", __name__)
LISTED = (*table.IDENTITY, *table.CORE, "label", "truth", "alert", "score", "family", "pathway")
"""The columns that a list of flows shows."""


@pages.get("/runs/<int:run_id>/flows")
@allow(VIEWER)
def run(run_id: int) -> str:
    found = db.get_or_404(Run, run_id)
    search = forms.validated(FlowSearch, {name: value for name, value in request.args.items() if value})
    page = forms.RowPages(search.rows(found))
    flows = flows_at(found, page.items, LISTED).to_pylist()
    return render_template(
        "search/run.html", run=found, search=search, page=page, flows=flows, columns=run_columns(found)
    )
