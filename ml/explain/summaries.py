"""Attention weights and SHAP values summarized over many flows."""

import warnings
from collections.abc import Iterator
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from ml.explain.background import background_of
from ml.explain.explained_flow import ExplainedFlow
from ml.explain.shapley import explainer_name, shap_of_many, shap_values
from ml.models.manifest import AttentionSummary, ShapSummary
from ml.models.model import TrainedModel
from ml.preparation.task import DataPart
from ml.runtime.progress import Progress

CENTROIDS = 20
EXPLAINED_FLOWS = 60
GRADIENT_SAMPLES = 100
ATTENDED_FLOWS = 5_000


def representatives(inputs: np.ndarray, seed: int) -> np.ndarray:
    """The flows nearest to k-means centroids. Unlike the centroids themselves, they are flows that can occur."""
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        distances = KMeans(min(CENTROIDS, len(inputs)), random_state=seed).fit_transform(inputs)
    return np.unique(distances.argmin(axis=0))


def attention_summaries(model: TrainedModel, part: DataPart) -> list[AttentionSummary]:
    part = part.sample(ATTENDED_FLOWS, 0)
    return [
        AttentionSummary(
            title=attention.title,
            labels=attention.labels,
            classes={
                model.manifest.classes[target]: attention.weights[part.targets == target].mean(axis=0).tolist()
                for target in np.unique(part.targets)
            },
        )
        for attention in model.attention(part.values, part.windows if model.windowed else None)
    ]


def shap_summaries(model: TrainedModel, part: DataPart, progress: Progress) -> list[ShapSummary]:
    """SHAP values of each pathway, on as many flows of each class as of any other."""
    order = np.random.default_rng(0).permutation(len(part.targets))
    turns = pd.Series(part.targets[order]).groupby(part.targets[order]).cumcount().to_numpy()
    part = part.take(np.sort(order[np.argsort(turns, kind="stable")[:EXPLAINED_FLOWS]]))
    families = [model.manifest.classes[target] for target in part.targets]
    summaries = []
    for index, detector in enumerate(model.detectors):
        windowed, windows = model.windowed and detector.reads_windows, part.windows if model.windowed else None
        weights = []
        for each in _over_windows(model, part, index) if windowed else shap_of_many(model, part.values, index, windows):
            weights.append(each)
            progress.advance((index + len(weights) / len(families)) / len(model.detectors))
        summary = _summary(model, index, part.values, np.array(weights), families)
        summaries.append(summary.model_copy(update={"explainer": "GradientSHAP"}) if windowed else summary)
    return summaries


def sample_summary(model: TrainedModel, explained_flows: list[ExplainedFlow], family: str) -> dict[str, Any]:
    """The same for some flows of one family, and for the pathway that scores most of them highest."""
    pathway = mode(explained.pathway for explained in explained_flows)
    weights = [shap_values(model, each.values, pathway, each.windows)[1] for each in explained_flows]
    values = np.concatenate([explained.values for explained in explained_flows])
    return _summary(model, pathway, values, np.array(weights), [family] * len(explained_flows)).model_dump()


def _summary(
    model: TrainedModel, pathway: int, values: np.ndarray, weights: np.ndarray, families: list[str]
) -> ShapSummary:
    values = background_of(model).filled(values)
    return ShapSummary(
        pathway=model.detectors[pathway].pathway,
        scale=model.detectors[pathway].scale,
        explainer=explainer_name(model, pathway),
        weights=weights.round(5).tolist(),
        ranks=((rankdata(values, axis=0) - 0.5) / len(values)).round(3).tolist(),
        values=[[float(f"{value:.7g}") for value in flow] for flow in values],
        families=families,
    )


def _over_windows(model: TrainedModel, part: DataPart, pathway: int) -> Iterator[np.ndarray]:
    """Each feature's weight, summed over the flows of a window."""
    from ml.explain.gradients import WindowGradients

    gradients = WindowGradients(model, pathway)
    for row in range(len(part.targets)):
        flow = part.take(np.array([row]))
        yield gradients.weights(flow.values, flow.windows, GRADIENT_SAMPLES).sum(axis=0)
