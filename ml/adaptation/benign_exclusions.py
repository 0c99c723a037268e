"""False alarms of the base model that people labelled benign. Each suppresses its alerts within a small radius."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ml.runtime.npy import from_npy, to_npy

MAX_FLOWS = 4_000
NEAREST, RADIUS_FACTOR = 3, 3.0
"""The exclusion radius is this multiple of the distance to the third-nearest excluded flow, so it adapts to density."""
ROUNDING = 1e-3
CHUNK = 512


@dataclass
class BenignExclusions:
    points: np.ndarray
    """The older model's inputs."""
    radii: np.ndarray

    @classmethod
    def of(cls, excluded: np.ndarray, quiet: np.ndarray, attacks: np.ndarray, seed: int) -> Self:
        """A radius stops at the nearest benign flow that did not alert, and halfway to the nearest attack."""
        points = np.random.default_rng(seed).permutation(excluded)[:MAX_FLOWS]
        limits = (
            RADIUS_FACTOR * _nearest(points, points, NEAREST),
            _nearest(points, quiet),
            _nearest(points, attacks) / 2,
        )
        return cls(points, np.nan_to_num(np.min(limits, axis=0), posinf=0) + ROUNDING)

    def contains(self, inputs: np.ndarray, *, own: bool = False) -> np.ndarray:
        """Whether each flow is within an exclusion. With `own`, the flow's own exclusion does not count."""
        counts = [(each <= self.radii).sum(axis=1) for each in _distances(inputs, self.points)]
        return np.concatenate([np.empty(0, int), *counts]) > own

    def as_bytes(self) -> bytes:
        return to_npy(np.column_stack([self.points, self.radii]))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        table = from_npy(content)
        return cls(table[:, :-1], table[:, -1])


def _distances(flows: np.ndarray, points: np.ndarray) -> Iterator[np.ndarray]:
    points = points.astype(np.float64)
    lengths = np.square(points).sum(axis=1)
    for start in range(0, len(flows), CHUNK):
        some = flows[start : start + CHUNK].astype(np.float64)
        yield np.sqrt(np.maximum(np.square(some).sum(axis=1)[:, None] - 2 * some @ points.T + lengths, 0))


def _nearest(flows: np.ndarray, points: np.ndarray, skip: int = 0) -> np.ndarray:
    if len(points) <= skip or not len(flows):
        return np.full(len(flows), np.inf)
    return np.concatenate([np.partition(each, skip, axis=1)[:, skip] for each in _distances(flows, points)])
