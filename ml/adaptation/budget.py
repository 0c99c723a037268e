"""Changes a model's false-alarm budget, and predicts the effect. Labelled flows never set a threshold."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ml.adaptation.adapted_model import AdaptedModel, calibrated, with_history
from ml.adaptation.options import EARLIER_BUDGET
from ml.flows.table import BENIGN
from ml.models.calibration import THRESHOLD, Calibration, small_sample_warnings
from ml.models.evaluation_report import EvaluationReport
from ml.models.model import TrainedModel
from ml.preparation.examples import true_families


def with_budget(model: TrainedModel, false_alarms: float) -> TrainedModel:
    """The same detectors, with new thresholds from the benign flows that set the old ones."""
    step = f"Its false-alarm budget went from {model.manifest.false_alarms * 100:g}% to {false_alarms * 100:g}%."
    return with_history(calibrated(model, model.calibration.benign, false_alarms, model.manifest.risk), step)


def with_budget_report(before: AdaptedModel, after: TrainedModel, evaluation: EvaluationReport | None) -> AdaptedModel:
    """A model with a new budget, and its metrics. Old metrics that are kept say which budget they were measured at."""
    old = before.report.evaluation
    stale = f"{EARLIER_BUDGET} of {before.model.manifest.false_alarms * 100:g}%"
    rows = old.rows if EARLIER_BUDGET in old.rows else old.rows + stale
    was_too_few = small_sample_warnings(len(after.calibration.benign), before.model.manifest.false_alarms)
    changes = {
        "evaluation": evaluation or old.model_copy(update={"rows": rows}),
        "baseline": None,
        "notes": [note for note in before.report.notes if note not in was_too_few]
        + small_sample_warnings(len(after.calibration.benign), after.manifest.false_alarms),
    }
    return AdaptedModel(after, before.report.model_copy(update=changes))


@dataclass
class LabelledScores:
    """A model's raw scores of labelled flows, from which its alerts under any budget follow."""

    raw: np.ndarray
    families: np.ndarray

    @classmethod
    def of(cls, model: TrainedModel, flows: pa.Table) -> Self:
        values, windows, parents = model.scorer().read(flows)
        raw = model.assess(values, windows).raw
        if parents is not None:
            pieces, raw = raw, np.full((flows.num_rows, raw.shape[1]), -np.inf)
            np.maximum.at(raw, parents, pieces)
        families = true_families(flows)
        return cls(raw[families.is_valid().to_numpy()], families.drop_null().to_numpy())

    def flagged(self, calibration: Calibration) -> dict[str, float]:
        """The share of each family's flows that alert."""
        alerts = _alerts(self.raw, calibration)
        return {family: float(alerts[self.families == family].mean()) for family in np.unique(self.families)}

    def recall(self, calibration: Calibration) -> float | None:
        attacks = self.raw[self.families != BENIGN]
        return float(_alerts(attacks, calibration).mean()) if len(attacks) else None

    @property
    def counts(self) -> dict[str, int]:
        return {family: int(count) for family, count in zip(*np.unique(self.families, return_counts=True), strict=True)}


def false_alarms_of(calibration: Calibration) -> float:
    """The share of benign flows expected to alert. No finite sample can show it to be zero."""
    alerts = _alerts(calibration.benign, calibration)
    return float((alerts.sum() + 1) / (len(alerts) + 1))


def score_needed(model: TrainedModel, calibration: Calibration) -> float:
    """Roughly the score, as the model gives it now, that a flow needs to alert under other thresholds."""
    if (calibration.thresholds <= model.calibration.thresholds).all():
        return THRESHOLD
    return float(np.median(model.calibration.scores(calibration.thresholds[None])))


def precision(recall: float, false_alarms: float, base_rate: float) -> float:
    """The share of alerts that are attacks, where `base_rate` of all flows are."""
    true = recall * base_rate
    return true / (true + false_alarms * (1 - base_rate))


def _alerts(raw: np.ndarray, calibration: Calibration) -> np.ndarray:
    return np.asarray((raw > calibration.thresholds).any(axis=1))
