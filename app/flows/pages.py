from typing import Any

from flask import Blueprint, render_template, request

from app.accounts.access import VIEWER, allow
from app.charts import explanations as charts
from app.explanations.flows import stored_flow
from app.explanations.gradients import gradient_job
from app.explanations.incidents import incident_of
from app.explanations.reasons import explanation_error, flow_reason
from ml.flows import table
from ml.flows.dialects import describe

pages = Blueprint("flows", __name__, url_prefix="/runs/<int:run_id>/flows")


@pages.get("/<int:row>")
@allow(VIEWER)
def show(run_id: int, row: int) -> str:
    from ml.flows.packet_extraction import wireshark_filter

    stored = stored_flow(run_id, row)
    run, fields = stored.run, stored.shown_fields
    incident, trouble = incident_of(stored, request.args.get("incident", type=int)), explanation_error(stored)
    windowed = not trouble and stored.model.windowed
    return render_template(
        "flows/show.html",
        run=run,
        flow=fields,
        stored=stored,
        incident=incident,
        reason=flow_reason(stored, incident),
        trouble=trouble,
        windowed=windowed,
        job=windowed and gradient_job(stored),
        charts=charts,
        has_packets=run.dataset and run.dataset.is_capture,
        wireshark=fields.get("src_ip") and fields.get("time") and wireshark_filter(fields),
        sections=field_sections(fields),
    )


def field_sections(fields: dict[str, Any]) -> dict[str, list[tuple[table.Column, Any]]]:
    """A flow's fields with their descriptions, as `flows/fields.html` shows them."""
    from ml.flows.host_context import CONTEXT

    def described(names: Any) -> list[tuple[table.Column, Any]]:
        return [(CONTEXT.get(name) or describe(name), fields[name]) for name in names if name in fields]

    return {
        "Flow": described(table.COMMON),
        "What the hosts were doing": described(CONTEXT),
        "The source's own columns": described(filter(table.dialect_of, fields)),
    }
