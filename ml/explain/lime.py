"""LIME: a small linear model of one pathway's score around one flow.

Flow features are heavy-tailed and tied to each other, so noise around a flow makes flows that cannot occur. Here a
neighbour is the flow with some of its columns taken from one ordinary, low-scoring benign flow, and columns that
move together among benign flows tend to be taken together. A feature is "on" in a neighbour when its value is still in
the same range as the flow's, and the ranges are cut at benign percentiles.
"""

from dataclasses import dataclass

import numpy as np
from lime.lime_base import LimeBase
from sklearn.metrics import r2_score

from ml.explain.background import background_of, per_model
from ml.explain.counterfactuals import feature_distances
from ml.models.model import TrainedModel
from ml.preparation.windows import FlowWindows

FEATURES = 15
SAMPLES = 5_000
DONORS, NEAREST_DONORS = 50, 5
FRESH_SAMPLES = 1_000
PERCENTILES = (1, 10, 25, 50, 75, 90, 99)
# Below 1, so that even identical columns are sometimes varied apart, and the fit can tell which the model uses.
CORRELATION_WEIGHT = 0.8
KERNEL_WIDTH = 0.75


@dataclass
class LocalModel:
    weights: dict[int, float]
    """By position among the model's features."""
    low: np.ndarray
    high: np.ndarray
    """Each feature's range: above `low`, up to and including `high`."""
    fit: float
    """R squared on neighbours that the linear model was not fitted on."""
    alerting: float
    """The share of those neighbours that pass the pathway's threshold."""


def fit_local_model(
    model: TrainedModel, values: np.ndarray, pathway: int, windows: FlowWindows | None = None, seed: int = 0
) -> LocalModel:
    background, random, pairs = background_of(model), np.random.default_rng(seed), (SAMPLES + FRESH_SAMPLES) // 2
    flow, (cuts, coupling) = background.filled(values[0]), _layout(model)
    low = np.where(background.nominal, flow - 0.5, np.where(cuts < flow, cuts, -np.inf).max(axis=0))
    high = np.where(background.nominal, flow, np.where(cuts >= flow, cuts, np.inf).min(axis=0))

    # Each neighbour keeps a random share of the flow's values, so the neighbourhood crosses the threshold.
    kept = random.standard_normal((pairs, len(flow))) @ coupling < random.standard_normal((pairs, 1))
    kept[0] = True
    donors = random.choice(_donors(model, values, pathway), pairs)
    # Each neighbour is paired with its complement, which cancels much of the noise from feature interactions.
    neighbours = np.stack([np.where(kept, flow, donors), np.where(kept, donors, flow)], axis=1).reshape(-1, len(flow))
    on = ((neighbours > low) & (neighbours <= high)).astype(np.float64)
    scores = model.raw_scores(neighbours, pathway, windows)
    distances = np.sqrt(1 - on.mean(axis=1))

    intercept, weights, *_ = LimeBase(_kernel_weights, random_state=seed).explain_instance_with_data(
        on[:SAMPLES], scores[:SAMPLES, None], distances[:SAMPLES], 0, FEATURES, feature_selection="highest_weights"
    )
    chosen, coefficients = map(list, zip(*weights, strict=True))
    fresh, predicted = scores[SAMPLES:], intercept + on[SAMPLES:, chosen] @ coefficients
    return LocalModel(
        {int(index): float(weight) for index, weight in weights},
        low,
        high,
        # A score that never moves would count as fitted perfectly.
        float(r2_score(fresh, predicted, sample_weight=_kernel_weights(distances[SAMPLES:]))) if np.ptp(fresh) else 0.0,
        float((fresh > model.calibration.thresholds[pathway]).mean()),
    )


def _donors(model: TrainedModel, values: np.ndarray, pathway: int) -> np.ndarray:
    """The lowest-scoring quarter of the benign flows that are nearest to the benign medians.

    To a site baseline, any mixture of two unlike flows is unusual, so its donors are those nearest to the flow.
    """
    background = background_of(model)
    if len(model.manifest.classes) == 1:
        apart = np.square(feature_distances(model, values, background.flows)).sum(axis=1)
        return background.flows[np.argsort(apart, kind="stable")[:NEAREST_DONORS]]
    central = background.by_typicality[: 4 * DONORS]
    return central[np.argsort(model.raw_scores(central, pathway), kind="stable")[:DONORS]]


def _kernel_weights(distances: np.ndarray) -> np.ndarray:
    return np.exp(-((distances / KERNEL_WIDTH) ** 2) / 2)


@per_model
def _layout(model: TrainedModel) -> tuple[np.ndarray, np.ndarray]:
    """The percentiles that bound the ranges, and a matrix that gives independent noise the columns' correlations."""
    background = background_of(model)
    ties = CORRELATION_WEIGHT * np.abs(background.correlations) + (1 - CORRELATION_WEIGHT) * np.eye(
        len(background.features)
    )
    # Absolute correlations need not be positive definite, so the eigenvalues are clipped.
    sizes, axes = np.linalg.eigh(ties)
    root = axes * np.sqrt(sizes.clip(min=1 - CORRELATION_WEIGHT)) @ axes.T
    return np.percentile(background.flows, PERCENTILES, axis=0, method="nearest"), root / np.linalg.norm(root, axis=0)
