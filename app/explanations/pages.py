from flask import Blueprint, render_template

from app.accounts.access import VIEWER, allow
from app.explanations.reasons import reason_of
from app.store.database import db
from app.store.tables import Incident

pages = Blueprint("explanations", __name__)
pages.add_app_template_global(reason_of)


@pages.get("/incidents/<int:incident_id>/report")
@allow(VIEWER)
def incident_report(incident_id: int) -> str:
    return render_template("explanations/incident.html", incident=db.get_or_404(Incident, incident_id))
