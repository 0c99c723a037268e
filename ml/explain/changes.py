"""What would change a flow's answer: the benign flow nearest to it, and values that an analyst tries."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ml.errors import InputError
from ml.evaluation.calibration import THRESHOLD
from ml.explain.subject import Subject
from ml.explain.usual import usual_of
from ml.model import Assessment, Model
from ml.preparation.encoding import LARGEST, per_feature, to_inputs

CANDIDATES = 50
MOST_CHANGES = 12
ALIKE = 0.25
"""Two values are alike within this many standard deviations, on the log scale."""


@dataclass
class NearestBenign:
    values: np.ndarray
    score: float
    """In the flow's place, and so after the flow's own window."""
    differing: list[int]
    """The features that are not alike, the most different first."""
    enough: list[int]
    """A few features whose values, taken from it, end the alert. Empty if no few do."""


def gaps(model: Model, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How far each feature of each of `others` lies from one flow's, in standard deviations on the log scale."""
    features = model.manifest.features
    return np.sqrt(per_feature(features, np.square(to_inputs(features, others) - to_inputs(features, values))))


def nearest_benign(model: Model, subject: Subject) -> NearestBenign:
    """Of the model's benign flows, the nearest that raises no alert, if any of the nearest few does not."""
    usual = usual_of(model)
    apart = gaps(model, subject.values, usual.flows)
    nearest = np.argsort(np.square(apart).sum(axis=1), kind="stable")[:CANDIDATES]
    scores = subject.variations(model, usual.flows[nearest]).scores.max(axis=1)
    place = int(np.argmax(scores < THRESHOLD))
    benign, apart = usual.flows[nearest[place]], apart[nearest[place]]
    flow, score = usual.filled(subject.values[0]), float(subject.assessment.scores.max())
    changed: list[int] = []
    while score >= THRESHOLD and len(changed) < MOST_CHANGES and len(left := np.flatnonzero(flow != benign)):
        tried = np.where(np.arange(len(flow)) == left[:, None], benign, flow)
        after = subject.variations(model, tried).scores.max(axis=1)
        best = int(after.argmin())
        flow, score = tried[best], float(after[best])
        changed.append(int(left[best]))
    differing = [int(index) for index in np.argsort(-apart, kind="stable") if apart[index] > ALIKE]
    return NearestBenign(benign, float(scores[place]), differing, changed if score < THRESHOLD else [])


def rescore(model: Model, subject: Subject, edits: Mapping[str, str]) -> Assessment:
    """The flow with some values typed anew, by the model's column. An empty one is missing."""
    values, features = subject.values.copy(), dict(zip(model.columns, enumerate(model.manifest.features), strict=True))
    for column, text in edits.items():
        if column not in features:
            raise InputError(f"The model does not read a column named {column!r}.")
        index, feature = features[column]
        if names := feature.categories:
            values[0, index] = names.index(text) if text in names else len(names)
        else:
            values[0, index] = _number(usual_of(model).names[index], text)
    return subject.variations(model, values)


def _number(name: str, text: str) -> float:
    if not text.strip():
        return math.nan
    try:
        if math.isfinite(number := float(text)):
            return min(max(number, -LARGEST), LARGEST)
    except ValueError:
        pass
    raise InputError(f"{name} must be a number such as 1500 or 0.25, or be left empty.")
