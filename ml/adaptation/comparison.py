"""A candidate beside the model that it would replace: on labelled flows by class, and on a replay of traffic."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ml.adaptation.sampling import InMemoryStream
from ml.correlation.incidents import DetectedIncident
from ml.detection.settings import BehaviourSettings
from ml.flows.labels import class_key
from ml.flows.table import BENIGN
from ml.models.model import TrainedModel
from ml.pipeline.files import Scoring
from ml.preparation.examples import true_families

ACTIVE, CANDIDATE, TREES = "active", "candidate", "trees"
LOST_RECALL, LOST_NAMING, ADDED_FALSE_ALARMS = 0.01, 0.05, 0.002
"""A class has regressed when it is worse by more than one of these shares of its flows."""


class ClassComparison(BaseModel):
    name: str
    flows: int
    flagged: dict[str, float]
    """For each model, the share of the class's flows that alert."""
    named: dict[str, float]
    """The share whose family is the class itself."""
    regressed: bool


def by_class(models: Mapping[str, TrainedModel], flows: pa.Table) -> list[ClassComparison]:
    """Compare models on labelled flows, less any flow that one of them was trained on."""
    unseen = np.ones(flows.num_rows, bool)
    for model in models.values():
        values, _, parents = model.scorer().read(flows)
        seen = np.flatnonzero(model.was_trained_on(values))
        unseen[seen if parents is None else parents[seen]] = False
    if not unseen.any():
        return []
    truth = true_families(flows).filter(unseen).to_numpy()
    decisions = {name: model.score(flows).filter(unseen).to_pandas() for name, model in models.items()}
    rows = []
    for name in sorted(set(truth), key=lambda name: (name != BENIGN, name)):
        own = {model: each[truth == name] for model, each in decisions.items()}
        flagged = {model: each["alert"].mean() for model, each in own.items()}
        named = {model: (each["family"].map(class_key) == class_key(name)).mean() for model, each in own.items()}
        change = flagged[CANDIDATE] - flagged[ACTIVE]
        worse = change < -LOST_RECALL or named[CANDIDATE] - named[ACTIVE] < -LOST_NAMING
        regressed = change > ADDED_FALSE_ALARMS if name == BENIGN else worse
        rows.append(
            ClassComparison(name=name, flows=len(own[ACTIVE]), flagged=flagged, named=named, regressed=bool(regressed))
        )
    return rows


def replay(model: TrainedModel, flows: pa.Table, behaviours: BehaviourSettings) -> list[DetectedIncident]:
    scoring = Scoring(InMemoryStream(flows), model=model.scorer(), behaviours=behaviours, slim=True)
    for _ in scoring:
        pass
    return scoring.incidents


def missing_from(others: list[DetectedIncident], incidents: list[DetectedIncident]) -> list[DetectedIncident]:
    """The incidents that have no flow in any of the `others`. One without flows is known by its title."""
    titles = {other.title for other in others}
    covered = np.zeros(max((int(each.rows.max(initial=0)) for each in [*others, *incidents]), default=0) + 1, bool)
    for other in others:
        covered[other.rows] = True
    return [each for each in incidents if not (covered[each.rows].any() if len(each.rows) else each.title in titles)]
