"""Detects traffic that is unlike a model's training data. On another network, a model's classes mean little."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ml.detectors.neighbours import Neighbours

KNOWN_FLOWS = 8_000
RADIUS_QUANTILE = 0.95
"""A flow is unfamiliar if its distance to the training flows exceeds this quantile of the validation flows'."""
WARNING_SHARE = 0.3
"""The user is warned when at least this share of the flows is unfamiliar."""
MAX_SAMPLED = 1_000
PER_SERVER = 20
MEMORY = 20_000


@dataclass
class TrainingDistribution:
    known: Neighbours
    radius: float

    @classmethod
    def of(cls, training: np.ndarray, validation: np.ndarray, seed: int) -> Self:
        known = Neighbours.among(training, seed)
        return cls(known, float(np.quantile(known.distances(validation), RADIUS_QUANTILE)))


class OutOfDistribution:
    """The share of unfamiliar flows in one file or on one sensor, so far."""

    def __init__(self, distribution: TrainingDistribution) -> None:
        self._distribution = distribution
        self._servers: Counter[str] = Counter()
        self._flows = self._unfamiliar = 0.0

    def sample(self, batch: pa.Table) -> np.ndarray:
        """The rows of a batch to check. Each server has a limit, so that one flood cannot dominate the share."""
        rows = np.arange(0, batch.num_rows, batch.num_rows // MAX_SAMPLED + 1)
        if "dst_ip" not in batch.column_names:
            return rows
        kept = []
        for row, server in zip(rows, batch["dst_ip"].take(rows).to_pylist(), strict=True):
            if server is None or self._servers[server] < PER_SERVER:
                self._servers[server] += 1
                kept.append(row)
        return np.array(kept, dtype=int)

    def observe(self, inputs: np.ndarray) -> None:
        self._flows += len(inputs)
        self._unfamiliar += int((self._distribution.known.distances(inputs) > self._distribution.radius).sum())
        if max(self._flows, len(self._servers)) > MEMORY:
            self._flows, self._unfamiliar, self._servers = self._flows / 2, self._unfamiliar / 2, Counter()

    @property
    def unfamiliar(self) -> float:
        return self._unfamiliar / self._flows if self._flows else 0.0

    @property
    def too_many(self) -> bool:
        return self.unfamiliar >= WARNING_SHARE

    @property
    def warning(self) -> str | None:
        """What to tell the analyst, if too many flows are unfamiliar."""
        if not self.too_many:
            return None
        return (
            f"The model is out of its depth: {self.unfamiliar:.0%} of these flows are unlike those it was trained on, "
            f"where {1 - RADIUS_QUANTILE:.0%} is usual. Trust neither its alerts nor its silence; "
            "train on traffic like this."
        )
