from typing import Any

from flask import Blueprint, render_template, request

from app.accounts.access import VIEWER, allow
from app.charts import explanations as charts
from app.flows.explanations import explanation, window_before
from app.store.database import db
from app.store.models import loaded
from app.store.runs import flow_or_404
from app.store.tables import Incident
from ml.explain.flow import Method, attention_weights, pathway_scores, reconstruction_errors
from ml.flows import table
from ml.flows.dialects import describe

pages = Blueprint("flows", __name__, url_prefix="/runs/<int:run_id>/flows")
POOR_FIT = 0.5


@pages.get("/<int:row>")
@allow(VIEWER)
def show(run_id: int, row: int) -> str:
    from ml.flows.capture.packets import wireshark_filter
    from ml.flows.context import CONTEXT

    run, flow = flow_or_404(run_id, row)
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
    run, _ = flow_or_404(run_id, row)
    found = explanation(run, row, method)
    return render_template(f"flows/{method}.html", explanation=found, charts=charts, poor_fit=POOR_FIT)


@pages.get("/<int:row>/reasons")
@allow(VIEWER)
def reasons(run_id: int, row: int) -> str:
    return render_template("flows/reasons.html", explanation=explanation(flow_or_404(run_id, row)[0], row, "shap"))
