import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
from flask import Blueprint, abort, render_template, request, send_file

from app import forms
from app.accounts.access import ANALYST, VIEWER, allow
from app.charts import explanations as charts
from app.flows.explanations import explanation, window_before
from app.flows.search import FlowSearch
from app.store.database import db
from app.store.datasets import uploads
from app.store.models import loaded
from app.store.runs import flows_at, run_columns
from app.store.tables import Incident, Run
from ml.errors import InputError
from ml.explain.flow import Method, attention_weights, pathway_scores, reconstruction_errors
from ml.flows import table
from ml.flows.dialects import describe

pages = Blueprint("flows", __name__, url_prefix="/runs/<int:run_id>/flows")
LISTED = (*table.IDENTITY, *table.CORE, "label", "truth", "alert", "score", "family", "pathway")
"""The columns that a list of flows shows."""
SHOWN_PACKETS = 100
POOR_FIT = 0.5


@pages.get("")
@allow(VIEWER)
def index(run_id: int) -> str:
    run = db.get_or_404(Run, run_id)
    search = forms.validated(FlowSearch, {name: value for name, value in request.args.items() if value})
    page = forms.RowPages(search.rows(run))
    flows = flows_at(run, page.items, LISTED).to_pylist()
    return render_template("flows/index.html", run=run, search=search, page=page, flows=flows, columns=run_columns(run))


@pages.get("/<int:row>")
@allow(VIEWER)
def show(run_id: int, row: int) -> str:
    from ml.flows.capture.packets import wireshark_filter
    from ml.flows.context import CONTEXT

    run, flow = _flow(run_id, row)
    fields = flow.to_pylist()[0]
    model = loaded(run.model) if run.model else None
    earlier = model and window_before(run, model, flow)
    incident = db.session.get(Incident, request.args.get("incident", 0, int))

    def described(names: Any) -> list[tuple[table.Column, Any]]:
        return [(CONTEXT.get(name) or describe(name), fields[name]) for name in names if name in fields]

    return render_template(
        "flows/show.html",
        run=run,
        flow=fields,
        incident=incident if incident and incident.run_id == run.id else None,
        pathways=model and pathway_scores(model, flow, earlier),
        attention=model and attention_weights(model, flow, earlier),
        errors=model and reconstruction_errors(model, flow, run.spellings),
        charts=charts,
        has_packets=run.dataset and run.dataset.is_capture,
        wireshark=fields.get("src_ip") and fields.get("time") and wireshark_filter(fields),
        sections={
            "Flow": described(table.COMMON),
            "What the hosts were doing": described(CONTEXT),
            "The source's own columns": described(filter(table.dialect_of, fields)),
        },
    )


@pages.get("/<int:row>/<any(shap, lime):method>")
@allow(VIEWER)
def explain(run_id: int, row: int, method: Method) -> str:
    run, _ = _flow(run_id, row)
    found = explanation(run, row, method)
    return render_template(f"flows/{method}.html", explanation=found, charts=charts, poor_fit=POOR_FIT)


@pages.get("/<int:row>/reasons")
@allow(VIEWER)
def reasons(run_id: int, row: int) -> str:
    return render_template("flows/reasons.html", explanation=explanation(_flow(run_id, row)[0], row, "shap"))


@pages.get("/<int:row>/packets")
@allow(ANALYST)
def packets(run_id: int, row: int) -> str:
    from ml.flows.capture.packets import flow_packets

    captures, flow = _captured(run_id, row)
    return render_template("flows/packets.html", flow=flow, packets=flow_packets(captures, flow, SHOWN_PACKETS))


@pages.get("/<int:row>/packets.pcapng")
@allow(ANALYST)
def download_packets(run_id: int, row: int) -> Any:
    from ml.flows.capture.packets import write_flow_packets

    file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    write_flow_packets(*_captured(run_id, row), file)
    file.seek(0)
    return send_file(file, "application/x-pcapng", as_attachment=True, download_name=f"flow-{run_id}-{row}.pcapng")


def _flow(run_id: int, row: int) -> tuple[Run, pa.Table]:
    run = db.get_or_404(Run, run_id)
    if row >= run.flows:
        abort(404)
    return run, flows_at(run, [row])


def _captured(run_id: int, row: int) -> tuple[list[Path], dict[str, Any]]:
    run, flow = _flow(run_id, row)
    if not (run.dataset and run.dataset.is_capture):
        raise InputError("Packets are kept only for an uploaded capture, until its dataset is deleted.")
    return uploads(run.dataset), flow.to_pylist()[0]
