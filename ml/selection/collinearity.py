"""Variance inflation factors: how well the other features predict each one."""

from collections.abc import Sequence

import numpy as np

from ml.preparation.encoding import to_inputs
from ml.preparation.task import TrainingTask

MAX_ROWS = 50_000
# Flow tables hold exact copies of columns, whose factor is infinite. This caps it near a million.
RIDGE = 1e-6
HIGH = 10


def inflation_factors(task: TrainingTask, columns: Sequence[str]) -> dict[str, float]:
    """Each numeric column's factor among the given ones, on training flows scaled as detectors see them."""
    names, correlations = _correlations(task, columns)
    return dict(zip(names, _factors(correlations).tolist(), strict=True))


def without_collinear(task: TrainingTask) -> list[str]:
    """The task's columns after repeatedly dropping the one with the highest factor, until none is high."""
    columns = [feature.column for feature in task.features]
    names, correlations = _correlations(task, columns)
    while (factors := _factors(correlations)).max(initial=0) > HIGH:
        worst = int(factors.argmax())
        columns.remove(names.pop(worst))
        correlations = np.delete(np.delete(correlations, worst, 0), worst, 1)
    return columns


def _factors(correlations: np.ndarray) -> np.ndarray:
    return np.linalg.inv(correlations).diagonal().clip(min=1)


def _correlations(task: TrainingTask, columns: Sequence[str]) -> tuple[list[str], np.ndarray]:
    part = task.train.sample(MAX_ROWS, task.seed)
    numeric = [at for at, feature in enumerate(part.features) if feature.column in columns and feature.width == 1]
    features = [part.features[at] for at in numeric]
    inputs = to_inputs(features, part.values[:, numeric]).astype(np.float64)
    inputs = (inputs - inputs.mean(axis=0)) / np.maximum(inputs.std(axis=0), 1e-12)
    correlations = inputs.T @ inputs / len(inputs)
    np.fill_diagonal(correlations, 1 + RIDGE)
    return [feature.column for feature in features], correlations
