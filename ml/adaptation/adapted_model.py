"""The steps that end every adaptation: setting thresholds, recording the history and updating the known flows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ml.detectors.neighbours import Neighbours
from ml.models.archive import load_model, load_report, save_model
from ml.models.calibration import Calibration
from ml.models.evaluation_report import EvaluationReport
from ml.models.manifest import TrainingReport
from ml.models.model import BENIGN_SAMPLE, TrainedModel
from ml.models.out_of_distribution import KNOWN_FLOWS, TrainingDistribution
from ml.preparation.encoding import hash_values, to_inputs
from ml.preparation.task import DataPart

LOCAL = "local"
"""The one detector of a model that has learnt from a site's labels."""


@dataclass
class AdaptedModel:
    model: TrainedModel
    report: TrainingReport
    parent_evaluation: EvaluationReport | None = None
    """The figures of the model that it was made from, on the same flows as those in its report."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(load_model(path), load_report(path))

    def save(self, path: Path) -> None:
        save_model(self.model, self.report, path)


def with_manifest(model: TrainedModel, **changes: Any) -> TrainedModel:
    """A model with some of its manifest changed."""
    return replace(model, manifest=model.manifest.model_copy(update=changes))


def with_history(model: TrainedModel, step: str) -> TrainedModel:
    return with_manifest(model, adapted=[*model.manifest.adapted, step])


def calibrated(model: TrainedModel, benign: np.ndarray, false_alarms: float, risk: float) -> TrainedModel:
    """A model whose thresholds let that share of the raw scores `benign` alert."""
    manifest = model.manifest
    calibration = Calibration.within(benign, list(manifest.detectors.values()), false_alarms, risk)
    return with_manifest(
        replace(model, calibration=calibration),
        false_alarms=false_alarms,
        risk=risk,
        options=manifest.options | {"false_alarms": false_alarms},
        thresholds=dict(zip(model.pathways, calibration.thresholds.tolist(), strict=True)),
    )


def evaluated(model: TrainedModel, flows: DataPart, classes: list[str], rows: str) -> EvaluationReport:
    """A model's figures on flows whose targets index `classes`, and whose first features are the model's."""
    from ml.evaluation.metrics import Evaluator

    evaluator, values = Evaluator(model), np.ascontiguousarray(flows.values[:, : len(model.columns)])
    assessment = model.assess(values, flows.windows, every_family=True)
    evaluator.record(pa.chunked_array([classes]).take(flows.targets), values, assessment)
    return evaluator.evaluation(rows)


def with_site_background(
    model: TrainedModel, benign: np.ndarray, learnt: np.ndarray, seen: np.ndarray, seed: int
) -> TrainedModel:
    """A model whose explanations compare with a site's `benign` values, and whose known flows include those `seen`."""
    from ml.explain.summaries import representatives

    random, features = np.random.default_rng(seed), model.manifest.features
    benign = random.permutation(benign)[:BENIGN_SAMPLE]
    known, others = np.array_split(to_inputs(features, random.permutation(seen)[: 2 * KNOWN_FLOWS]), 2)
    distribution, before = TrainingDistribution.of(known, others, seed), model.distribution
    if before and before.known.points.shape[1] == known.shape[1]:
        # Keep the earlier known flows, so that attacks learnt elsewhere do not count as out of distribution.
        both = np.concatenate([known, random.permutation(before.known.points)[:KNOWN_FLOWS]])
        distribution = TrainingDistribution(Neighbours.among(both, seed), max(distribution.radius, before.radius))
    return replace(
        with_manifest(model, reach=distribution.radius),
        benign=benign,
        background=benign[representatives(to_inputs(features, benign), seed)],
        trained_on=np.union1d(model.trained_on, hash_values(learnt)),
        distribution=distribution,
    )
