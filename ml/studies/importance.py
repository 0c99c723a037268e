"""Feature importance for some flows, by SHAP and by LIME."""

from collections.abc import Mapping

import numpy as np

from ml.flows.table import plain_name
from ml.models.model import TrainedModel
from ml.studies.result import Axis, Chart, bars

SHAP_FLOWS, LIME_FLOWS = 30, 10
SHOWN = 15
Weights = dict[str, float]


def shap_shares(model: TrainedModel, values: np.ndarray, pathway: int, seed: int) -> Weights:
    from ml.explain.shapley import shap_of_many

    flows = np.random.default_rng(seed).permutation(values)[:SHAP_FLOWS]
    return _shares(model, np.array(list(shap_of_many(model, flows, pathway))))


def lime_shares(model: TrainedModel, values: np.ndarray, pathway: int, seed: int) -> tuple[Weights, float]:
    """The shares, and the median R squared of the local models behind them."""
    from ml.explain.lime import fit_local_model

    flows = np.random.default_rng(seed).permutation(values)[:LIME_FLOWS]
    local = [fit_local_model(model, flow[None], pathway) for flow in flows]
    weights = np.array([[each.weights.get(at, 0.0) for at in range(values.shape[1])] for each in local])
    return _shares(model, weights), float(np.median([each.fit for each in local]))


def weights_chart(title: str, axis: Axis, weights: Mapping[str, Weights], note: str) -> Chart:
    """Bars for the features that weigh most in any of the series."""
    features = {feature for each in weights.values() for feature in each}
    top = sorted(features, key=lambda name: (-max(each.get(name, 0) for each in weights.values()), name))[:SHOWN]
    return bars(
        title, axis, top, {name: [each.get(feature) for feature in top] for name, each in weights.items()}, note
    )


def by_feature(model: TrainedModel, weights: np.ndarray) -> Weights:
    return dict(zip(map(plain_name, model.columns), weights.tolist(), strict=True))


def _shares(model: TrainedModel, weights: np.ndarray) -> Weights:
    """Each feature's share of the mean absolute weight, which is comparable between models."""
    mean = np.abs(weights).mean(axis=0)
    return by_feature(model, mean / max(mean.sum(), 1e-12))
