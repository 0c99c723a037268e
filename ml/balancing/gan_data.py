"""What the two GANs share: each rare class scaled to its own unit cube, and batches that hold all classes evenly."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ml.errors import InputError

BATCH = 128


class RareRows:
    def __init__(self, classes: list[np.ndarray], seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self._ranges = [(real.min(axis=0), np.ptp(real, axis=0)) for real in classes]
        scaled = [
            (real - low) / np.where(span > 0, span, 1) for real, (low, span) in zip(classes, self._ranges, strict=True)
        ]
        self.points = np.concatenate(scaled, dtype=np.float32)
        self._sizes = np.array([len(real) for real in classes])
        self._conditions = np.eye(len(classes), dtype=np.float32)

    def batches(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points and their one-hot classes, both shaped (count, BATCH, width)."""
        kinds = self.random.integers(len(self._sizes), size=(count, BATCH))
        rows = (np.cumsum(self._sizes) - self._sizes)[kinds] + self.random.integers(self._sizes[kinds])
        return self.points[rows], self._conditions[kinds]

    def draw(self, counts: list[int], noise: int, generator: Callable[[list[np.ndarray]], Any]) -> list[np.ndarray]:
        """Inputs for each class, from a generator that maps noise and a one-hot class to the unit cube."""
        made = []
        for count, condition, (low, span) in zip(counts, self._conditions, self._ranges, strict=True):
            seeds = self.random.standard_normal((count, noise), dtype=np.float32)
            points = np.asarray(generator([seeds, np.tile(condition, (count, 1))]))
            if not np.isfinite(points).all():
                raise InputError("The balancer's training diverged; train again with another seed, or use smote.")
            made.append(low + span * points)
        return made
