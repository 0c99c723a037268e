"""Scoring the training flows themselves, each by a detector that never learnt it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ml.preparation.encoding import hash_values
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task


def out_of_fold(
    task: "Task", count: int, progress: Progress, rehearse: "Callable[[Task, np.ndarray], np.ndarray]"
) -> np.ndarray:
    """Each training flow's score from `rehearse`, which fits on a task without some flows and scores their inputs."""
    # Equal flows share a fold, as they share a part.
    twins = np.unique(hash_values(task.train.values), return_inverse=True)[1]
    folds = np.random.default_rng(task.seed).permutation(twins.max() + 1)[twins] % count
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        rest = replace(task, train=task.train.take(np.flatnonzero(folds != fold)))
        scores[folds == fold] = rehearse(rest, task.train.inputs[folds == fold])
        progress.advance((fold + 1) / count)
    return scores
