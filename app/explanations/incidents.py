"""What an incident's flows have in common, by SHAP, and the incident that a flow belongs to."""

from typing import Any

import numpy as np
import sqlalchemy as sa

from app.explanations.cache import current, store
from app.explanations.flows import StoredFlow, by_row
from app.explanations.reasons import strongest_row
from app.store.database import db
from app.store.incidents import member_rows
from app.store.runs import flows_at, runs_from, still_stored
from app.store.tables import Incident, IncidentSummary
from ml.errors import InputError
from ml.explain.explained_flow import explained_flow_of

SAMPLE = 20
# A window costs ten times what a flow does, and finding it reads all of its host's flows.
WINDOWED_SAMPLE = 5
MOST_CANDIDATES = 50


def shap_summary(incident: Incident) -> dict[str, Any]:
    """A `ShapSummary` of a seeded sample of its flows, with the model's `features` and the incident's `flows`.

    It is of the pathway that scored most of the sample highest, and is worked out again once the incident has doubled.
    """
    kept = current(sa.select(IncidentSummary.content).filter_by(incident_id=incident.id))
    if kept and (incident.flows < 2 * kept["flows"] or not incident.run.model):
        return kept
    if strongest_row(incident) is None or not incident.run.model:
        raise InputError("Only a model's alerts have SHAP values, and only for as long as the model is kept.")
    from ml.explain.summaries import sample_summary

    rows, size = member_rows(incident), WINDOWED_SAMPLE if incident.run.model.manifest["window"] > 1 else SAMPLE
    rows = still_stored(incident.run, rows[rows < incident.run.flows])
    drawn = np.sort(np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False))
    flows = [StoredFlow(incident.run, table) for table in by_row(flows_at(incident.run, drawn)).values()]
    subjects = [subject for flow in flows if (subject := explained_flow_of(flow.model, flow.table, flow.earlier))]
    if not subjects:
        raise InputError("None of this incident's sampled flows is still stored in a form that its model reads.")
    model = flows[0].model
    about = {"flows": incident.flows, "features": [feature.model_dump() for feature in model.manifest.features]}
    return store(IncidentSummary, sample_summary(model, subjects, incident.family) | about, incident_id=incident.id)


def incident_of(flow: StoredFlow, asked: int | None = None) -> Incident | None:
    """The incident that holds a flow: the one that the analyst came from, or else one of its family and time."""
    incident = db.session.get(Incident, asked) if asked else None
    # A live incident goes on growing in the later runs of its sensor.
    if incident and flow.run in runs_from(incident.run):
        return incident
    if not flow.fields["alert"]:
        return None
    query = (
        sa.select(Incident)
        .filter_by(run_id=flow.run.id, family=flow.fields["family"])
        .options(sa.orm.undefer(Incident.members))
    )
    if time := flow.fields.get("time"):
        query = query.where(Incident.first_seen <= time, Incident.last_seen >= time)
    same_source = sa.case((Incident.top_source == flow.fields.get("src_ip"), 0), else_=1)
    candidates = db.session.scalars(query.order_by(same_source, Incident.flows.desc()).limit(MOST_CANDIDATES))
    return next((incident for incident in candidates.all() if flow.row in member_rows(incident)), None)
