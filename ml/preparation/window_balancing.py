"""Balances windows of flows by flattening each into one row, so that any balancer can generate them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ml.preparation.encoding import EncodedFeature
from ml.preparation.task import DataPart, TrainingTask
from ml.preparation.windows import ABSENT, LENGTH, FlowWindows

# A flat row is twenty flows wide, so the largest classes are cut down until the whole fits in memory.
MAX_WINDOWS = 60_000
DEPTH = EncodedFeature(column="earlier flows")


def balanced_windows(task: TrainingTask, balance: Callable[[TrainingTask], TrainingTask]) -> TrainingTask:
    """Balance a task after windowing. A flat row is the flow, its earlier flows, and how many of them there are."""
    if task.train.windows is None:
        return balance(task)
    flat = _flattened(task.train.take(_capped(task.train.targets, task.seed)))
    balanced = balance(replace(task, train=flat, validation=flat.take(np.arange(0)))).train
    width, steps = len(task.features), np.arange(LENGTH - 1)
    pool = balanced.values[:, width:-1].reshape(-1, width)
    present = steps >= LENGTH - 1 - np.rint(balanced.values[:, -1:])
    earlier = np.where(present, np.arange(len(pool), dtype=np.int32).reshape(-1, len(steps)), ABSENT)
    windows = FlowWindows(task.features, pool, earlier)
    return replace(task, train=DataPart(task.features, balanced.values[:, :width].copy(), balanced.targets, windows))


def _flattened(part: DataPart) -> DataPart:
    assert part.windows
    earlier, flows = part.windows.earlier, part.values[:, None]
    # An absent flow takes the values of the flow itself, so that whatever is made from it is still a plausible flow.
    before = np.where((earlier == ABSENT)[:, :, None], flows, part.windows.pool[earlier]).reshape(len(flows), -1)
    features = [
        feature.model_copy(update={"column": f"{feature.column} ({back} before)"})
        for back in range(LENGTH - 1, 0, -1)
        for feature in part.features
    ]
    values = np.column_stack([part.values, before, part.windows.depths.astype(np.float32)])
    return DataPart([*part.features, *features, DEPTH], values, part.targets)


def _capped(targets: np.ndarray, seed: int) -> np.ndarray:
    """A random sample of `MAX_WINDOWS` rows, which cuts the largest classes first."""
    order = np.random.default_rng(seed).permutation(len(targets))
    turns = np.empty(len(targets), dtype=np.int64)
    for target in np.unique(targets):
        members = order[targets[order] == target]
        turns[members] = np.arange(len(members))
    return np.sort(np.argsort(turns, kind="stable")[:MAX_WINDOWS])
