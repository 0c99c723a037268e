"""The training schedules of a network: its epochs, learning rate, sampling of rows and choice of epoch.

In the tuned schedule the rate starts high and decays to zero, and rows with a high loss are sampled more often. That
needs fewer steps than the papers' own, a constant rate over shuffled rows.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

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


@dataclass(frozen=True)
class PublishedConfig:
    """How a paper trains its network."""

    rate: float
    batch: int
    epochs: int | None = None
    """If unset, only early stopping or the user's limit ends training."""
    monitor: Literal["val_f1", "val_loss"] | None = None
    """The figure that stops training early and picks the epoch to keep. If unset, the last epoch is kept."""
    patience: int = 10
    weight_decay: float | None = None
    momentum: float | None = None
    """If set, the optimizer is SGD and not Adam."""


class Schedule(ABC):
    epochs: int
    steps: int
    """The batches in an epoch."""
    patience: float = math.inf
    """Training stops after this many epochs that are no better than the best."""
    optimizer: tuple[str, dict[str, float | None]]
    """The name of a Keras optimizer, and its settings."""

    def __init__(self, rows: int, batch: int, seed: int) -> None:
        self.batch, self._random = min(rows, batch), np.random.default_rng(seed)
        self.losses = np.full(rows, np.nan, np.float32)
        """Each row's loss when it was last sampled."""

    @abstractmethod
    def rate(self, step: int) -> float: ...

    @abstractmethod
    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        """An epoch's rows and their weights, both of shape (steps, batch)."""

    @abstractmethod
    def quality(self, epoch: int, figures: dict[str, float]) -> tuple[float, ...]:
        """The epoch with the highest quality is kept."""


class TunedSchedule(Schedule):
    """An epoch repeats small data and samples large data, so training takes a similar time on both."""

    def __init__(self, config: TrainingConfig, rows: int, most_epochs: int, seed: int) -> None:
        super().__init__(rows, config.batch, seed)
        self.steps = max(math.ceil(min(rows, config.most_rows) / config.batch), MIN_STEPS)
        stretch = min(max(rows / config.most_rows, 1) ** 0.5, MAX_EPOCH_FACTOR)
        self.epochs = min(most_epochs, math.ceil(max(config.epochs * stretch, MIN_TOTAL_STEPS / self.steps)))
        self.optimizer = "Adam", {"beta_2": 0.99, "weight_decay": config.weight_decay}
        self._config = config

    def rate(self, step: int) -> float:
        total = self.epochs * self.steps
        return self._config.rate * min((step + 1) / min(WARM_UP_STEPS, total / 4), 1) * (1 - step / total)

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        # A row that was never sampled counts as hard.
        hardness = np.sqrt(np.fmin(self.losses, 1).clip(1e-12), dtype=np.float64)
        odds = 1 + self._config.hard_share * (hardness / hardness.mean() - 1)
        # Systematic sampling gives each row its share almost exactly, so with equal losses every row is used.
        count, ends = self.steps * self.batch, odds.cumsum()
        rows = np.searchsorted(ends[:-1], (np.arange(count) + self._random.random()) * ends[-1] / count)
        rows = self._random.permutation(rows).reshape(self.steps, self.batch)
        return rows, (odds[rows] ** -self._config.correction).astype(np.float32)

    def quality(self, epoch: int, figures: dict[str, float]) -> tuple[float, ...]:
        return figures.get("val_f1", 0.0), -figures["val_loss"]


class PublishedSchedule(Schedule):
    """An epoch is a pass over all the rows, shuffled, at a constant rate."""

    def __init__(self, config: PublishedConfig, rows: int, most_epochs: int, seed: int) -> None:
        super().__init__(rows, config.batch, seed)
        self.steps, self.epochs = math.ceil(rows / self.batch), min(config.epochs or most_epochs, most_epochs)
        self.patience, decay = config.patience, {"weight_decay": config.weight_decay}
        self.optimizer = ("Adam", decay) if config.momentum is None else ("SGD", decay | {"momentum": config.momentum})
        self._config = config

    def rate(self, step: int) -> float:
        return self._config.rate

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        # The epoch's first rows fill its last batch, so that all batches have one shape.
        rows = np.resize(self._random.permutation(len(self.losses)), (self.steps, self.batch))
        return rows, np.ones(rows.shape, np.float32)

    def quality(self, epoch: int, figures: dict[str, float]) -> tuple[float, ...]:
        if self._config.monitor == "val_f1":
            return (figures["val_f1"],)
        return (-figures["val_loss"] if self._config.monitor else epoch,)


def schedule_for(config: TrainingConfig | PublishedConfig, rows: int, most_epochs: int, seed: int) -> Schedule:
    if isinstance(config, PublishedConfig):
        return PublishedSchedule(config, rows, most_epochs, seed)
    return TunedSchedule(config, rows, most_epochs, seed)
