"""Which of a window's earlier flows mattered."""

import numpy as np

from ml.explain.subject import Subject
from ml.explain.usual import usual_of
from ml.model import Model
from ml.preparation.windows import Windows

STAND_INS = 8


def earlier_weights(model: Model, subject: Subject) -> list[float]:
    """For each earlier flow, oldest first, how far the raw score falls when ordinary benign flows stand in for it."""
    if subject.windows is None:
        return []
    windows = subject.windows
    stand_ins, depth = usual_of(model).varied(STAND_INS), int(windows.depths[0])
    earlier = np.tile(windows.earlier, (depth, len(stand_ins), 1))
    for place in range(depth):
        earlier[place, :, place - depth] = len(windows.pool) + np.arange(len(stand_ins))
    changed = Windows(windows.features, np.vstack([windows.pool, stand_ins]), earlier.reshape(-1, earlier.shape[2]))
    raw = model.assess(np.repeat(subject.values, len(changed.earlier), axis=0), changed).raw[:, subject.pathway]
    return (subject.assessment.raw[0, subject.pathway] - raw.reshape(depth, -1).mean(axis=1)).tolist()
