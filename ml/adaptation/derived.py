"""What every step of adaptation ends with: thresholds, a line in the model's history, and the flows it knows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ml.detectors.neighbours import Neighbours
from ml.evaluation.calibration import Calibration
from ml.evaluation.figures import Evaluation
from ml.familiarity import KNOWN_FLOWS, Familiarity
from ml.manifest import Report
from ml.model import BENIGN_SAMPLE, Model
from ml.model_file import load_model, load_report, save_model
from ml.preparation.encoding import hash_values, to_inputs
from ml.preparation.task import Part

LOCAL = "local"
"""The one detector of a model that has learnt from a site's labels."""


@dataclass
class Adapted:
    model: Model
    report: Report
    parent_evaluation: Evaluation | None = None
    """The figures of the model that it was made from, on the same flows as those in its report."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(load_model(path), load_report(path))

    def save(self, path: Path) -> None:
        save_model(self.model, self.report, path)


def amended(model: Model, **changes: Any) -> Model:
    """A model with some of its manifest changed."""
    return replace(model, manifest=model.manifest.model_copy(update=changes))


def noted(model: Model, step: str) -> Model:
    return amended(model, adapted=[*model.manifest.adapted, step])


def calibrated(model: Model, benign: np.ndarray, false_alarms: float, risk: float) -> Model:
    """A model whose thresholds let that share of the raw scores `benign` alert."""
    manifest = model.manifest
    calibration = Calibration.within(benign, list(manifest.detectors.values()), false_alarms, risk)
    return amended(
        replace(model, calibration=calibration),
        false_alarms=false_alarms,
        risk=risk,
        options=manifest.options | {"false_alarms": false_alarms},
        thresholds=dict(zip(model.pathways, calibration.thresholds.tolist(), strict=True)),
    )


def evaluated(model: Model, flows: Part, classes: list[str], rows: str) -> Evaluation:
    """A model's figures on flows whose targets index `classes`, and whose first features are the model's."""
    from ml.evaluation.metrics import Evaluator

    evaluator, values = Evaluator(model), np.ascontiguousarray(flows.values[:, : len(model.columns)])
    assessment = model.assess(values, flows.windows, every_family=True)
    evaluator.record(pa.chunked_array([classes]).take(flows.targets), values, assessment)
    return evaluator.evaluation(rows)


def at_home(model: Model, benign: np.ndarray, learnt: np.ndarray, seen: np.ndarray, seed: int) -> Model:
    """A model that explains against a site's `benign` values, and is familiar with all that it has `seen` there."""
    from ml.explain.summaries import representatives

    random, features = np.random.default_rng(seed), model.manifest.features
    benign = random.permutation(benign)[:BENIGN_SAMPLE]
    known, others = np.array_split(to_inputs(features, random.permutation(seen)[: 2 * KNOWN_FLOWS]), 2)
    familiarity, before = Familiarity.of(known, others, seed), model.familiarity
    if before and before.known.points.shape[1] == known.shape[1]:
        # Attacks that it learnt elsewhere must not come to look foreign.
        both = np.concatenate([known, random.permutation(before.known.points)[:KNOWN_FLOWS]])
        familiarity = Familiarity(Neighbours.among(both, seed), max(familiarity.reach, before.reach))
    return replace(
        amended(model, reach=familiarity.reach),
        benign=benign,
        background=benign[representatives(to_inputs(features, benign), seed)],
        trained_on=np.union1d(model.trained_on, hash_values(learnt)),
        familiarity=familiarity,
    )
