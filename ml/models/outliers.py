"""Removes outliers from a site's unlabelled traffic before it is learnt as normal, since they may be attacks."""

from dataclasses import replace

import numpy as np

from ml.detectors.novelty import Novelty
from ml.preparation.examples import Examples, with_host_baseline
from ml.preparation.splits import Split
from ml.preparation.task import make_task
from ml.runtime.progress import Progress

MAX_OUTLIERS = 0.8
"""As a share of the false-alarm budget, since benign flows like them will alert."""
INLIER_QUANTILE = 0.98
OUTLIER_FACTOR = 1.5
"""An outlier's distance to its neighbours is at least this multiple of the `INLIER_QUANTILE` of those distances."""


def without_outliers(examples: Examples, split: Split, budget: float, seed: int) -> tuple[Examples, Split]:
    task = make_task(with_host_baseline(examples, split.train), split, seed)
    novelty = Novelty.fit(task, 1, Progress())
    isolation = [novelty.isolation(part.inputs, known=part is task.train) for part in (task.train, task.validation)]
    inlier_limit, rare = np.quantile(np.concatenate(isolation), [INLIER_QUANTILE, 1 - MAX_OUTLIERS * budget])
    train, validation = (each <= max(rare, OUTLIER_FACTOR * inlier_limit) for each in isolation)
    if not validation.any():
        return examples, split
    outliers = int((~train).sum() + (~validation).sum())
    return replace(examples, outliers=outliers), Split(split.train[train], split.validation[validation], split.test)
