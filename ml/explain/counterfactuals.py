"""Counterfactual explanations: the nearest benign flow, values that an analyst tries, and replaced earlier flows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ml.errors import InputError
from ml.explain.background import background_of
from ml.explain.explained_flow import ExplainedFlow
from ml.models.calibration import THRESHOLD
from ml.models.model import FlowScores, TrainedModel
from ml.preparation.encoding import LARGEST, per_feature, to_inputs
from ml.preparation.windows import FlowWindows

CANDIDATES = 50
MAX_CHANGES = 12
SIMILAR_WITHIN = 0.25
"""Two values are alike within this many standard deviations, on the log scale."""


@dataclass
class NearestBenignFlow:
    values: np.ndarray
    score: float
    """Its score with the explained flow's window."""
    differing: list[int]
    """The features that are not alike, the most different first."""
    enough: list[int]
    """A few features which, given this flow's values, stop the alert. Empty if more than `MAX_CHANGES` are needed."""


def feature_distances(model: TrainedModel, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How far each feature of each of `others` lies from one flow's, in standard deviations on the log scale."""
    features = model.manifest.features
    return np.sqrt(per_feature(features, np.square(to_inputs(features, others) - to_inputs(features, values))))


def nearest_benign(model: TrainedModel, explained: ExplainedFlow) -> NearestBenignFlow:
    """The nearest benign flow that raises no alert, or simply the nearest if all `CANDIDATES` alert."""
    background = background_of(model)
    apart = feature_distances(model, explained.values, background.flows)
    nearest = np.argsort(np.square(apart).sum(axis=1), kind="stable")[:CANDIDATES]
    scores = explained.variations(model, background.flows[nearest]).scores.max(axis=1)
    place = int(np.argmax(scores < THRESHOLD))
    benign, apart = background.flows[nearest[place]], apart[nearest[place]]
    flow, score = background.filled(explained.values[0]), float(explained.assessment.scores.max())
    changed: list[int] = []
    while score >= THRESHOLD and len(changed) < MAX_CHANGES and len(left := np.flatnonzero(flow != benign)):
        tried = np.where(np.arange(len(flow)) == left[:, None], benign, flow)
        after = explained.variations(model, tried).scores.max(axis=1)
        best = int(after.argmin())
        flow, score = tried[best], float(after[best])
        changed.append(int(left[best]))
    differing = [int(index) for index in np.argsort(-apart, kind="stable") if apart[index] > SIMILAR_WITHIN]
    return NearestBenignFlow(benign, float(scores[place]), differing, changed if score < THRESHOLD else [])


def rescore(model: TrainedModel, explained: ExplainedFlow, edits: Mapping[str, str]) -> FlowScores:
    """Score the flow with edited values, given as text by column. An empty one means missing."""
    values, features = (
        explained.values.copy(),
        dict(zip(model.columns, enumerate(model.manifest.features), strict=True)),
    )
    for column, text in edits.items():
        if column not in features:
            raise InputError(f"The model does not read a column named {column!r}.")
        index, feature = features[column]
        if names := feature.categories:
            values[0, index] = names.index(text) if text in names else len(names)
        else:
            values[0, index] = _number(background_of(model).names[index], text)
    return explained.variations(model, values)


def _number(name: str, text: str) -> float:
    if not text.strip():
        return math.nan
    try:
        if math.isfinite(number := float(text)):
            return min(max(number, -LARGEST), LARGEST)
    except ValueError:
        pass
    raise InputError(f"{name} must be a number such as 1500 or 0.25, or be left empty.")


STAND_INS = 8


def earlier_weights(model: TrainedModel, explained: ExplainedFlow) -> list[float]:
    """For each earlier flow, oldest first, how far the raw score falls when benign flows replace it."""
    if explained.windows is None:
        return []
    windows = explained.windows
    stand_ins, depth = background_of(model).representative_flows(STAND_INS), int(windows.depths[0])
    earlier = np.tile(windows.earlier, (depth, len(stand_ins), 1))
    for place in range(depth):
        earlier[place, :, place - depth] = len(windows.pool) + np.arange(len(stand_ins))
    changed = FlowWindows(windows.features, np.vstack([windows.pool, stand_ins]), earlier.reshape(-1, earlier.shape[2]))
    raw = model.assess(np.repeat(explained.values, len(changed.earlier), axis=0), changed).raw[:, explained.pathway]
    return (explained.assessment.raw[0, explained.pathway] - raw.reshape(depth, -1).mean(axis=1)).tolist()
