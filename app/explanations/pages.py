import re
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts import explanations as charts
from app.explanations import reports
from app.explanations.flows import StoredFlow, stored_flow
from app.explanations.gradients import ask_for_gradients
from app.explanations.incidents import incident_of, shap_summary
from app.explanations.reasons import reason_of, strongest_row
from app.explanations.similar import similar_flows
from app.explanations.what_if import comparison, what_if
from app.store.database import db
from app.store.tables import Incident
from app.studies.exports import REPORT, exports
from app.studies.results import download
from ml.explain.flow import POOR_FIT, Method
from ml.studies.result import StudyReport

pages = Blueprint("explanations", __name__)
pages.add_app_template_global(reason_of)
pages.add_app_template_global(strongest_row)
FLOW, INCIDENT = "/runs/<int:run_id>/flows/<int:row>", "/incidents/<int:incident_id>"


@pages.get(f"{FLOW}/<any(shap, lime):method>")
@allow(VIEWER)
def explain(run_id: int, row: int, method: Method) -> str:
    found = stored_flow(run_id, row).explanation(method, request.args.get("pathway"))
    return render_template(f"explanations/{method}.html", explanation=found, charts=charts, poor_fit=POOR_FIT)


@pages.get(f"{FLOW}/consensus")
@allow(VIEWER)
def consensus(run_id: int, row: int) -> str:
    found = stored_flow(run_id, row).consensus(request.args.get("pathway"))
    return render_template("explanations/consensus.html", consensus=found)


@pages.post(f"{FLOW}/gradients")
@allow(ANALYST)
def gradients(run_id: int, row: int) -> Any:
    ask_for_gradients(stored_flow(run_id, row), who())
    return redirect(url_for("flows.show", run_id=run_id, row=row, **_asked(), _anchor="window"))


@pages.get(f"{FLOW}/similar")
@allow(VIEWER)
def similar(run_id: int, row: int) -> str:
    flow = stored_flow(run_id, row)
    return render_template("explanations/similar.html", similar=similar_flows(flow, _incident(flow)))


@pages.get(f"{FLOW}/what-if")
@allow(VIEWER)
def editor(run_id: int, row: int) -> str:
    flow = stored_flow(run_id, row)
    return render_template("explanations/what_if.html", flow=flow, compared=comparison(flow))


@pages.post(f"{FLOW}/what-if")
@allow(VIEWER)
def rescore(run_id: int, row: int) -> str:
    return render_template(
        "explanations/rescored.html", answer=what_if(stored_flow(run_id, row), request.form.to_dict())
    )


@pages.get(f"{FLOW}/report", defaults={"name": REPORT})
@pages.get(f"{FLOW}/report/<name>")
@allow(VIEWER)
def flow_report(run_id: int, row: int, name: str) -> Any:
    flow = stored_flow(run_id, row)
    return _export(reports.flow_report(flow, _incident(flow)), name, f"run-{flow.run.id}-row-{flow.row}")


@pages.get(f"{INCIDENT}/report", defaults={"name": REPORT})
@pages.get(f"{INCIDENT}/report/<name>")
@allow(VIEWER)
def incident_report(incident_id: int, name: str) -> Any:
    return _export(reports.incident_report(db.get_or_404(Incident, incident_id)), name, f"incident-{incident_id}")


@pages.get(f"{INCIDENT}/shap")
@allow(VIEWER)
def summary(incident_id: int) -> str:
    return render_template("explanations/summary.html", incident=db.get_or_404(Incident, incident_id))


@pages.get(f"{INCIDENT}/shap/charts")
@allow(VIEWER)
def summary_charts(incident_id: int) -> str:
    found = shap_summary(db.get_or_404(Incident, incident_id))
    return render_template(
        "explanations/summary_charts.html", found=found, plots=charts.SummaryCharts(found, found["features"])
    )


def _asked() -> dict[str, Any]:
    return {"incident": request.args.get("incident", type=int)}


def _incident(flow: StoredFlow) -> Incident | None:
    return incident_of(flow, _asked()["incident"])


def _export(report: StudyReport, name: str, prefix: str) -> Any:
    """A file of a report. Its name may leave out the number, which depends on what else the report holds."""
    numbered = {re.sub(r"^\d+-", "", each): each for each in exports(report)}
    return download(report, numbered.get(name, name), prefix)
