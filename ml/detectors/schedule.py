"""The training schedule of a network: its epochs, learning rate and sampling of rows.

The rate starts high and decays to zero, and rows with a high loss are sampled more often. That reaches the validation
score of a constant rate over shuffled rows in under half the steps.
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
    """The share of an epoch's rows that are sampled by loss. The rest are sampled uniformly."""
    correction: float = 0.0
    """The exponent of the importance weights that correct for sampling by loss. At 1, rare classes are learnt worse."""


class Schedule:
    """An epoch repeats small data and samples large data, so training takes a similar time on both."""

    def __init__(self, config: TrainingConfig, rows: int, most_epochs: int, seed: int) -> None:
        self.steps = max(math.ceil(min(rows, config.most_rows) / config.batch), MIN_STEPS)
        stretch = min(max(rows / config.most_rows, 1) ** 0.5, MAX_EPOCH_FACTOR)
        self.epochs = min(most_epochs, math.ceil(max(config.epochs * stretch, MIN_TOTAL_STEPS / self.steps)))
        self._config, self._batch, self._random = config, min(rows, config.batch), np.random.default_rng(seed)
        self.losses = np.full(rows, np.nan, np.float32)
        """Each row's loss when it was last sampled. A row that was never sampled counts as hard."""

    def rate(self, step: int) -> float:
        total = self.epochs * self.steps
        return self._config.rate * min((step + 1) / min(WARM_UP_STEPS, total / 4), 1) * (1 - step / total)

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        """An epoch's rows and their weights, both of shape (steps, batch)."""
        hardness = np.sqrt(np.fmin(self.losses, 1).clip(1e-12), dtype=np.float64)
        odds = 1 + self._config.hard_share * (hardness / hardness.mean() - 1)
        # Systematic sampling gives each row its share almost exactly, so with equal losses every row is used.
        count, ends = self.steps * self._batch, odds.cumsum()
        rows = np.searchsorted(ends[:-1], (np.arange(count) + self._random.random()) * ends[-1] / count)
        rows = self._random.permutation(rows).reshape(self.steps, self._batch)
        return rows, (odds[rows] ** -self._config.correction).astype(np.float32)
