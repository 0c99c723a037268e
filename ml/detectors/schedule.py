"""How a network passes over its rows: which of them, how often, and at what learning rate.

The rate is high and falls to nothing, and the rows that the network gets wrong come round most often. That reaches the
validation score of a constant rate over shuffled rows in under half the steps.
"""

import math
from dataclasses import dataclass

import numpy as np

MIN_STEPS, MIN_TOTAL_STEPS = 16, 600
MAX_EPOCH_FACTOR = 3
"""Data too large for one epoch gets up to this many times the epochs."""
WARM_UP_STEPS = 30


@dataclass(frozen=True)
class TrainingConfig:
    rate: float
    epochs: int
    batch: int = 256
    most_rows: int = 65_536
    """The most rows in an epoch."""
    weight_decay: float | None = None
    hard_share: float = 0.7
    """The share of an epoch's draws that go by loss. The rest go evenly."""
    correction: float = 0.0
    """How far a row's weight undoes its being drawn more often. Undone wholly, at 1, rare classes are learnt worse."""


class Schedule:
    """Small data is passed over several times an epoch and large data in pieces, so training takes a similar time."""

    def __init__(self, config: TrainingConfig, rows: int, most_epochs: int, seed: int) -> None:
        self.steps = max(math.ceil(min(rows, config.most_rows) / config.batch), MIN_STEPS)
        stretch = min(max(rows / config.most_rows, 1) ** 0.5, MAX_EPOCH_FACTOR)
        self.epochs = min(most_epochs, math.ceil(max(config.epochs * stretch, MIN_TOTAL_STEPS / self.steps)))
        self._config, self._batch, self._random = config, min(rows, config.batch), np.random.default_rng(seed)
        self.losses = np.full(rows, np.nan, np.float32)
        """Each row's, when it was last drawn. One that has not been counts as hard."""

    def rate(self, step: int) -> float:
        total = self.epochs * self.steps
        return self._config.rate * min((step + 1) / min(WARM_UP_STEPS, total / 4), 1) * (1 - step / total)

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        """An epoch's rows and their weights, both of shape (steps, batch)."""
        hardness = np.sqrt(np.fmin(self.losses, 1).clip(1e-12), dtype=np.float64)
        odds = 1 + self._config.hard_share * (hardness / hardness.mean() - 1)
        # Evenly spaced draws give each row its share almost exactly, and so pass over every row while all are alike.
        count, ends = self.steps * self._batch, odds.cumsum()
        rows = np.searchsorted(ends[:-1], (np.arange(count) + self._random.random()) * ends[-1] / count)
        rows = self._random.permutation(rows).reshape(self.steps, self._batch)
        return rows, (odds[rows] ** -self._config.correction).astype(np.float32)
