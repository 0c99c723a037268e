from flask import Blueprint, render_template, request

from app.accounts.access import VIEWER, allow
from app.charts import explanations as charts
from app.explanations.flows import stored_flow
from app.explanations.gradients import gradient_job
from app.explanations.incidents import incident_of
from app.explanations.reasons import explanation_error, flow_reason
from app.web.flow_fields import field_sections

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
