"""Gini importance in a random forest of 300 trees, 20 deep."""

import warnings

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ml.preparation.encoding import per_feature
from ml.preparation.task import TrainingTask
from ml.runtime.progress import Progress
from ml.selection import SelectorResult

TREES = 300
STEP = 20
MAX_ROWS = 100_000


def choose(task: TrainingTask, keep: int, progress: Progress) -> SelectorResult:
    part = task.train.sample(MAX_ROWS, task.seed)
    forest = RandomForestClassifier(max_depth=20, criterion="gini", n_jobs=-1, random_state=task.seed, warm_start=True)
    for grown in range(STEP, TREES + 1, STEP):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            forest.set_params(n_estimators=grown).fit(part.inputs, part.targets)
        progress.advance(grown / TREES)
    importances = per_feature(task.features, forest.feature_importances_)
    return SelectorResult(importances.tolist(), np.argsort(-importances, kind="stable")[:keep].tolist())
