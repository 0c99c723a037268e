"""LIME: a small linear model of one pathway's score around one flow.

Flow features are heavy-tailed and tied to each other, so noise around a flow makes flows that cannot occur. Here a
neighbour is the flow with some of its columns taken from one real benign flow. A feature is "on" in a neighbour when
its value is still in the same range as the flow's, and the ranges are cut at benign percentiles.
"""

from dataclasses import dataclass

import numpy as np
from lime.lime_base import LimeBase
from sklearn.metrics import r2_score

from ml.model import Model
from ml.preparation.windows import Windows

FEATURES = 15
SAMPLES = 5_000
FRESH_SAMPLES = 1_000
PERCENTILES = (1, 10, 25, 50, 75, 90, 99)


@dataclass
class LocalModel:
    weights: dict[int, float]
    """By position among the model's features."""
    low: np.ndarray
    high: np.ndarray
    """Each feature's range: above `low`, up to and including `high`."""
    fit: float
    """R squared on neighbours that the linear model was not fitted on."""


def fit_local_model(
    model: Model, values: np.ndarray, pathway: int, windows: Windows | None = None, seed: int = 0
) -> LocalModel:
    features = model.manifest.features
    fill = np.array([feature.fill for feature in features], dtype=np.float32)
    benign, flow = (np.where(np.isnan(rows), fill, rows) for rows in (model.benign, values[0]))
    cuts = np.percentile(benign, PERCENTILES, axis=0, method="nearest")
    low = np.where(cuts < flow, cuts, -np.inf).max(axis=0)
    high = np.where(cuts >= flow, cuts, np.inf).min(axis=0)
    categories = np.array([feature.categories is not None for feature in features])
    low[categories], high[categories] = flow[categories] - 0.5, flow[categories]

    random = np.random.default_rng(seed)
    count = SAMPLES + FRESH_SAMPLES
    # Each neighbour keeps its own share of the flow, so the neighbourhood reaches all the way to benign.
    kept = random.random((count, len(flow))) < random.random((count, 1))
    kept[0] = True
    neighbours = np.where(kept, flow, benign[random.integers(len(benign), size=count)])
    on = ((neighbours > low) & (neighbours <= high)).astype(np.float64)
    scores = model.raw_scores(neighbours, pathway, windows)
    distances = np.sqrt(1 - on.mean(axis=1))

    def closeness(distance: np.ndarray) -> np.ndarray:
        return np.exp(-(distance**2) / 0.75**2 / 2)

    intercept, weights, *_ = LimeBase(closeness, random_state=seed).explain_instance_with_data(
        on[:SAMPLES], scores[:SAMPLES, None], distances[:SAMPLES], 0, FEATURES, feature_selection="highest_weights"
    )
    chosen, coefficients = map(list, zip(*weights, strict=True))
    predicted = intercept + on[SAMPLES:, chosen] @ coefficients
    fit = r2_score(scores[SAMPLES:], predicted, sample_weight=closeness(distances[SAMPLES:]))
    return LocalModel({int(index): float(weight) for index, weight in weights}, low, high, float(fit))
