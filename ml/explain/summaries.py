"""What a model attends to and relies on, over many flows."""

import warnings

import numpy as np
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from ml.explain.shapley import shap_values
from ml.manifest import AttentionSummary, ShapSummary
from ml.model import Model
from ml.preparation.task import Part
from ml.progress import Progress

CENTROIDS = 20
EXPLAINED_FLOWS = 40
SHAP_SAMPLES = 200
ATTENDED_FLOWS = 5_000


def representatives(inputs: np.ndarray, seed: int) -> np.ndarray:
    """The flows nearest to k-means centroids. Unlike the centroids themselves, they are flows that can occur."""
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        distances = KMeans(min(CENTROIDS, len(inputs)), random_state=seed).fit_transform(inputs)
    return np.unique(distances.argmin(axis=0))


def attention_summaries(model: Model, part: Part) -> list[AttentionSummary]:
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


def shap_summaries(model: Model, part: Part, progress: Progress) -> list[ShapSummary]:
    """SHAP values of each pathway on a sample in which every class is equally likely."""
    chances = 1 / np.bincount(part.targets)[part.targets]
    count = min(EXPLAINED_FLOWS, len(chances))
    part = part.take(np.random.default_rng(0).choice(len(chances), count, replace=False, p=chances / chances.sum()))
    ranks = (rankdata(np.nan_to_num(part.values), axis=0) - 0.5) / count
    summaries = []
    for index, detector in enumerate(model.detectors):
        weights = []
        for row in range(count):
            flow = part.take(np.array([row]))
            windows = flow.windows if model.windowed else None
            weights.append(shap_values(model, flow.values, index, SHAP_SAMPLES, windows)[1].round(5).tolist())
            progress.advance((index + (row + 1) / count) / len(model.detectors))
        summaries.append(
            ShapSummary(pathway=detector.pathway, scale=detector.scale, weights=weights, ranks=ranks.round(3).tolist())
        )
    return summaries
