"""SMOTE, from imbalanced-learn: new rows on the lines between a rare row and its nearest neighbours in the class."""

import numpy as np
from imblearn.over_sampling import SMOTE

from ml.runtime.progress import Progress

NEIGHBOURS = 5


def generate(classes: list[np.ndarray], counts: list[int], seed: int, progress: Progress) -> list[np.ndarray]:
    made = []
    for real, count in zip(classes, counts, strict=True):
        # The library wants a second class, so the first row stands in for one.
        rows, targets = np.concatenate([real[:1], real]), np.arange(len(real) + 1) > 0
        smote = SMOTE(
            sampling_strategy={1: len(real) + count}, k_neighbors=min(NEIGHBOURS, len(real) - 1), random_state=seed
        )
        made.append(smote.fit_resample(rows, targets * 1)[0][len(rows) :])
        progress.advance(len(made) / len(classes))
    return made
