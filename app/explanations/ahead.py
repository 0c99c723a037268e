"""The worker's chore that explains the top of the queue before anyone opens it.

It runs in the chore's own thread, so it waits behind no job. It takes one incident at a time, and each only once: what
fails here is worked out when someone asks for it.
"""

from datetime import timedelta

import sqlalchemy as sa

from app.store.database import db, now
from app.store.tables import Incident, Run
from app.store.tables.explanations import IncidentSummary
from app.store.tables.incidents import QUEUED

TOP = 25
# A live incident's strongest flow changes most in its first seconds.
SETTLING = timedelta(seconds=10)


def explain_ahead() -> None:
    if incident := _claim():
        # Imported here, so that a worker with nothing to explain never loads a model's libraries.
        from app.explanations.flows import stored_flow
        from app.explanations.incidents import shap_summary
        from app.explanations.reasons import strongest_row

        if (row := strongest_row(incident)) is not None:
            flow = stored_flow(incident.run_id, row)
            flow.keep("reason", flow.reason.model_dump())
            flow.explanation("shap")
            flow.explanation("lime")
            shap_summary(incident)


def _claim() -> Incident | None:
    worst_first = (Incident.severity.desc(), Incident.flows.desc(), Incident.id.desc())
    top = sa.select(Incident.id).where(Incident.state.in_(QUEUED)).order_by(*worst_first).limit(TOP)
    waiting = (
        sa.select(Incident)
        .join(Run)
        .where(
            Incident.id.in_(top),
            Incident.created < now() - SETTLING,
            Run.model_id.is_not(None),
            ~sa.exists().where(IncidentSummary.incident_id == Incident.id),
        )
    )
    if incident := db.session.scalar(waiting.order_by(*worst_first).limit(1)):
        db.session.add(IncidentSummary(incident_id=incident.id, content={}))
        try:
            db.session.commit()
        except sa.exc.IntegrityError:
            # Another worker has taken it.
            db.session.rollback()
            return None
    return incident
