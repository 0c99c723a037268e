"""Gini importance in a random forest of 300 trees, 20 deep."""

import warnings

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ml.preparation.task import Task
from ml.progress import Progress
from ml.selection import Choice

TREES = 300
STEP = 20
MOST_ROWS = 100_000


def choose(task: Task, keep: int, progress: Progress) -> Choice:
    part = task.train.sample(MOST_ROWS, task.seed)
    forest = RandomForestClassifier(max_depth=20, criterion="gini", n_jobs=-1, random_state=task.seed, warm_start=True)
    for grown in range(STEP, TREES + 1, STEP):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            forest.set_params(n_estimators=grown).fit(part.inputs, part.targets)
        progress.advance(grown / TREES)
    widths = np.array([feature.width for feature in task.features])
    importances = np.add.reduceat(forest.feature_importances_, np.cumsum(widths) - widths)
    return Choice(importances.tolist(), np.argsort(-importances, kind="stable")[:keep].tolist())
