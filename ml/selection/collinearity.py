"""Variance inflation factors: how well the other features predict each one."""

from collections.abc import Sequence

import numpy as np

from ml.preparation.encoding import to_inputs
from ml.preparation.task import Task

MOST_ROWS = 50_000
# Flow tables hold exact copies of columns, whose factor is infinite. This stops it near a million.
RIDGE = 1e-6


def inflation_factors(task: Task, columns: Sequence[str]) -> dict[str, float]:
    """Each numeric column's factor among the given ones, on training flows scaled as detectors see them."""
    part = task.train.sample(MOST_ROWS, task.seed)
    numeric = [at for at, feature in enumerate(part.features) if feature.column in columns and feature.width == 1]
    features = [part.features[at] for at in numeric]
    inputs = to_inputs(features, part.values[:, numeric]).astype(np.float64)
    inputs = (inputs - inputs.mean(axis=0)) / np.maximum(inputs.std(axis=0), 1e-12)
    correlations = inputs.T @ inputs / len(inputs)
    np.fill_diagonal(correlations, 1 + RIDGE)
    factors = np.linalg.inv(correlations).diagonal().clip(min=1)
    return {feature.column: float(factor) for feature, factor in zip(features, factors, strict=True)}
