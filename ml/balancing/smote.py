"""SMOTE, from imbalanced-learn: new rows on the lines between a rare row and its nearest neighbours in the class."""

import numpy as np
from imblearn.over_sampling import SMOTE

from ml.balancing.quotas import rare_classes
from ml.progress import Progress

NEIGHBOURS = 5


def generate(classes: list[np.ndarray], counts: list[int], seed: int, progress: Progress) -> list[np.ndarray]:
    made = []
    for real, count in zip(classes, counts, strict=True):
        # The library wants a second class, so the first row stands in for one.
        rows, targets = np.concatenate([real[:1], real]).reshape(len(real) + 1, -1), np.arange(len(real) + 1) > 0
        smote = SMOTE(
            sampling_strategy={1: len(real) + count}, k_neighbors=min(NEIGHBOURS, len(real) - 1), random_state=seed
        )
        made.append(smote.fit_resample(rows, targets * 1)[0][len(rows) :].reshape(count, *real.shape[1:]))
        progress.advance(len(made) / len(classes))
    return made


def oversample(points: np.ndarray, targets: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """New points of the rare classes and their targets, without the real ones. A point may be a whole window."""
    rare = rare_classes(targets)
    made = generate([points[targets == target] for target in rare], list(rare.values()), seed, Progress())
    return np.concatenate([points[:0], *made]), np.repeat(list(rare), list(rare.values())).astype(targets.dtype)
