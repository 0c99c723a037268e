"""Flows that lie far from all the rest of an unlabelled site's traffic. They may be attacks, so they are not learnt."""

from dataclasses import replace

import numpy as np

from ml.detectors.novelty import Novelty
from ml.preparation.examples import Examples, with_habits
from ml.preparation.splits import Split
from ml.preparation.task import make_task
from ml.progress import Progress

MOST_STRAYS = 0.8
"""As a share of the false-alarm budget, since benign flows like them will alert."""
USUAL = 0.98
FENCE = 1.5
"""A stray is this many times as isolated as any of the `USUAL` share of flows."""


def without_strays(examples: Examples, split: Split, budget: float, seed: int) -> tuple[Examples, Split]:
    task = make_task(with_habits(examples, split.train), split, seed)
    novelty = Novelty.fit(task, 1, Progress())
    apart = [novelty.isolation(part.inputs, known=part is task.train) for part in (task.train, task.validation)]
    usual, rare = np.quantile(np.concatenate(apart), [USUAL, 1 - MOST_STRAYS * budget])
    train, validation = (each <= max(rare, FENCE * usual) for each in apart)
    if not validation.any():
        return examples, split
    strays = int((~train).sum() + (~validation).sum())
    return replace(examples, strays=strays), Split(split.train[train], split.validation[validation], split.test)
