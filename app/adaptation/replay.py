"""Scores recent traffic again, to compare the incidents that two models raise."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.adaptation.candidates import ReplayComparison, ReplayedIncident
from app.adaptation.drift import watched_runs
from app.adaptation.presumed_benign import PresumedBenignFlows
from app.store import site
from app.store.database import db
from app.store.incidents import member_rows
from app.store.tables import Incident, Run, StoredModel
from ml.adaptation.comparison import missing_from, replay
from ml.adaptation.sampling import ROW, readable_by
from ml.correlation import incidents
from ml.errors import InputError
from ml.models.model import TrainedModel

MOST_RUNS = 4
MOST_FLOWS = 50_000
LISTED = 50


@dataclass
class RecentTraffic:
    run: Run
    flows: pa.Table
    """Its latest flows, none left out."""

    def replayed(self, before: TrainedModel, after: TrainedModel) -> ReplayComparison:
        behaviours = site.behaviour_settings()
        old, new = (replay(model, self.flows, behaviours) for model in (before, after))
        gained, lost = missing_from(old, new), missing_from(new, old)
        judged = self._judged() if gained or lost else []
        return ReplayComparison(
            name=self.run.name,
            flows=self.flows.num_rows,
            before=len(old),
            after=len(new),
            gained_count=len(gained),
            lost_count=len(lost),
            gained=self._listed(gained, judged),
            lost=self._listed(lost, judged),
        )

    def _judged(self) -> list[tuple[Incident, np.ndarray]]:
        """The run's incidents with verdicts, confirmed ones first, each with a mask of its flows among these."""
        query = sa.select(Incident).where(Incident.run_id == self.run.id, Incident.verdict.is_not(None))
        stored = db.session.scalars(query.order_by(Incident.id.desc()).limit(10 * LISTED))
        rows = self.flows[ROW].to_numpy()
        masks = [(each.original or each, np.isin(rows, member_rows(each))) for each in stored]
        return sorted(masks, key=lambda pair: pair[0].verdict != "true positive")

    @staticmethod
    def _listed(
        found: list[incidents.DetectedIncident], judged: list[tuple[Incident, np.ndarray]]
    ) -> list[ReplayedIncident]:
        listed = []
        for incident in found:
            same = next((each for each, mask in judged if mask[incident.rows].any()), None)
            entry = ReplayedIncident(title=incident.title, severity=incident.severity, flows=incident.flows)
            entry.incident_id, entry.verdict = (same.id, same.verdict) if same else (None, None)
            listed.append(entry)
        return sorted(listed, key=lambda entry: entry.verdict is None)[:LISTED]


def recent_traffic(stored: StoredModel, model: TrainedModel) -> list[RecentTraffic]:
    """Of the sensors' latest runs and the latest scoring run, those that a model can read."""
    found: list[RecentTraffic] = []
    for run in watched_runs():
        everything = PresumedBenignFlows.of(run, suspect=True)
        if run.synthetic != stored.synthetic or not everything.count:
            continue
        flows = readable_by(model.dialect, everything.flows(MOST_FLOWS, max(everything.count - MOST_FLOWS, 0)))
        try:
            model.scorer().read(flows.slice(0, 1))
        except InputError:
            continue
        found.append(RecentTraffic(run, flows))
        if run.kind == "scoring" or len(found) == MOST_RUNS:
            break
    return found
