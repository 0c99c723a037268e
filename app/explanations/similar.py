"""Flows of other incidents that are like a given one, and what analysts made of them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from app.explanations.flows import StoredFlow
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from ml.errors import InputError
from ml.explain.counterfactuals import SIMILAR_WITHIN, feature_distances
from ml.preparation.pieces import scored_rows

JUDGED, RECENT = 60, 30
"""How many incidents are searched: those judged last, and the newest of the flow's family and of any."""
FLOWS_EACH = 3
SHOWN = 5


@dataclass
class SimilarMatch:
    incident: Incident
    row: int
    distance: float
    alike: float
    """The share of the model's features in which the two flows are alike."""


def similar_flows(flow: StoredFlow, own: Incident | None) -> list[SimilarMatch]:
    """One flow of each incident, the most alike first. Flows that the model cannot read are left out."""
    values, owners = flow.subject.values, defaultdict[Run, dict[int, Incident]](dict)
    for incident in _candidates(flow.fields["family"]) - {own}:
        owners[incident.run] |= {row: incident for row, _ in incident.alerts[:FLOWS_EACH]}
    owners[flow.run].pop(flow.row, None)
    found = []
    for run, incidents in owners.items():
        flows = flows_at(run, sorted(incidents))
        pieces, parents = scored_rows(flows)
        try:
            apart = feature_distances(flow.model, values, flow.model.values(pieces))
        except InputError:
            continue
        rows = flows["row"].to_numpy()[slice(None) if parents is None else parents].tolist()
        found += [
            SimilarMatch(incidents[row], row, float(np.linalg.norm(each)), float((each <= SIMILAR_WITHIN).mean()))
            for row, each in zip(rows, apart, strict=True)
        ]
    nearest: dict[Incident, SimilarMatch] = {}
    for each in sorted(found, key=lambda each: (-each.alike, each.distance, each.incident.id)):
        nearest.setdefault(each.incident, each)
    return list(nearest.values())[:SHOWN]


def _candidates(family: str) -> set[Incident]:
    query = sa.select(Incident).options(sa.orm.undefer(Incident.alerts))
    judged = query.where(Incident.verdict.is_not(None), Incident.changed.is_not(None), Incident.flows > 0)
    judged = judged.order_by(Incident.changed.desc())
    newest = query.where(Incident.state != "superseded", Incident.flows > 0).order_by(Incident.id.desc())
    queries = (judged.limit(JUDGED), newest.filter_by(family=family).limit(RECENT), newest.limit(RECENT))
    return {incident for each in queries for incident in db.session.scalars(each)}
