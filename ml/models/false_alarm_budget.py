"""Sets a model's thresholds: chooses the calibration flows, and divides the false-alarm budget among the pathways."""

from dataclasses import dataclass, replace

import numpy as np

from ml.detectors import detector_class
from ml.detectors.contract import AlertPathway, Combiner, CrossValidated, Detection
from ml.models.calibration import DEFAULT_BUDGET, RECALL_TOLERANCE, Calibration, split_budget, tolerable_risk
from ml.models.model import detect_all
from ml.models.train_options import TrainOptions
from ml.preparation.task import TrainingTask
from ml.runtime.progress import Progress

MAX_CALIBRATION_FLOWS = 100_000
MAX_CROSS_VALIDATED = 150_000
"""With more training flows than this, the validation part is large enough alone."""
CROSS_VALIDATED_RECALL_TOLERANCE = 0.0015


@dataclass
class BudgetAllocation:
    pathways: list[AlertPathway]
    """The detectors, then what combines them."""
    shares: dict[str, float]
    risk: float
    calibration: Calibration


def cross_validates(task: TrainingTask, options: TrainOptions) -> bool:
    """Whether out-of-fold scores of the training flows help to set the thresholds.

    Not with a split by time, whose drift random folds would hide, nor with a balancer, whose rows are not real.
    """
    plan = options.plan
    supported = all(issubclass(detector_class(name), CrossValidated | Combiner) for name in plan.detectors)
    suited = options.split_by == "class" and not plan.balancer and len(task.train.targets) <= MAX_CROSS_VALIDATED
    return plan.cross_validated and supported and suited


def allocate_budget(
    detectors: list[AlertPathway], task: TrainingTask, options: TrainOptions, progress: Progress
) -> BudgetAllocation:
    cross_validated, budget, shares = cross_validates(task, options), options.false_alarms, options.plan.shares
    benign = _validation_detections(detectors, task, task.validation.targets == 0)
    attacks = _validation_detections(detectors, task, task.validation.targets > 0) if len(shares) > 1 else []
    if cross_validated:
        learners = [detector for detector in detectors if isinstance(detector, CrossValidated)]
        scores = []
        for count, detector in enumerate(learners, 1):
            progress.stage(f"Cross-validating the {detector.pathway}", count / len(learners))
            scores.append(detector.cross_scores(task, options.epochs, progress))
        benign = _joined(benign, [each[task.train.targets == 0] for each in scores])
        attacks = _joined(attacks, [each[task.train.targets > 0] for each in scores])

    combiners = [kind.fit_to(benign) for kind in map(detector_class, shares) if issubclass(kind, Combiner)]
    raw = _raw(benign, combiners)
    risk, tolerance = tolerable_risk(len(raw), budget), RECALL_TOLERANCE
    if cross_validated:
        # A stricter budget favours precision, so less recall on known attacks is traded for unseen ones.
        tolerance = CROSS_VALIDATED_RECALL_TOLERANCE * min(1.0, budget / DEFAULT_BUDGET) ** 2
    if attacks and len(shares) > 1:
        known = _raw(attacks, combiners)
        divided = split_budget(raw, known, list(shares.values()), budget, risk, tolerance)
        shares = dict(zip(shares, divided, strict=True))
    if len(task.classes) == 1:
        raw = np.concatenate([raw, np.column_stack([each.left_out(task, budget) for each in detectors])])
        # Outliers may be benign, so they use up to half of the budget. They may be attacks, so they set no threshold.
        outliers = min(task.outliers, round(len(raw) * budget / 2))
        raw, risk = np.concatenate([raw, np.repeat(raw.max(axis=0, keepdims=True), outliers, axis=0)]), 0.5
    calibration = Calibration.within(raw, list(shares.values()), budget, risk)
    return BudgetAllocation([*detectors, *combiners], shares, risk, calibration)


def _validation_detections(detectors: list[AlertPathway], task: TrainingTask, wanted: np.ndarray) -> list[Detection]:
    held = task.validation.take(np.flatnonzero(wanted)).sample(MAX_CALIBRATION_FLOWS, task.seed)
    return detect_all(detectors, held.inputs, held.windows) if wanted.any() else []


def _joined(found: list[Detection], scores: list[np.ndarray]) -> list[Detection]:
    """Detections with more scores, which name no family."""
    if not found:
        return [Detection(more) for more in scores]
    return [replace(each, scores=np.concatenate([each.scores, more])) for each, more in zip(found, scores, strict=True)]


def _raw(found: list[Detection], combiners: list[Combiner]) -> np.ndarray:
    return np.column_stack([each.scores for each in (*found, *(combiner.combine(found) for combiner in combiners))])
