"""How far a flow lies from the nearest of many known flows."""

import io
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

NEAREST = 3
MOST_POINTS = 32_000
CELL = 320
"""How many known flows a search looks at. About half are the cell's own, and the rest lie just over its borders."""


@dataclass
class Neighbours:
    """Known flows, divided into overlapping cells so that a search costs the same however many there are."""

    points: np.ndarray
    centres: np.ndarray
    cells: np.ndarray
    """For each centre, positions in `points`."""

    @classmethod
    def among(cls, points: np.ndarray, seed: int) -> Self:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        random = np.random.default_rng(seed)
        points = points[random.permutation(len(points))[:MOST_POINTS]]
        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore", ConvergenceWarning)
            clusters = KMeans(max(1, 2 * len(points) // CELL), max_iter=10, random_state=seed).fit(points)
        cells = []
        for cell, distances in enumerate(clusters.transform(points).T):
            # A crowded cell keeps a random share of its own flows, so that its edges stay covered.
            distances[clusters.labels_ == cell] = -1
            cells.append(np.argsort(distances, kind="stable")[:CELL])
        return cls(points, clusters.cluster_centers_, np.array(cells, dtype=np.int32))

    def distances(self, flows: np.ndarray, *, known: bool = False, nearest: int = NEAREST) -> np.ndarray:
        """Each flow's mean distance to its `nearest` known flows, itself aside if it is one of the `known`."""
        # In single precision, rounding would make a small distance depend on the batch.
        flows = flows.astype(np.float64)
        homes = _relative_squares(flows, self.centres).argmin(axis=1)
        order = np.argsort(homes, kind="stable")
        nearest = min(nearest + known, self.cells.shape[1])
        squares = np.empty((len(flows), nearest))
        for rows in np.split(order, np.flatnonzero(np.diff(homes[order])) + 1) if len(flows) else ():
            found = _relative_squares(flows[rows], self.points[self.cells[homes[rows[0]]]])
            if nearest == 1:
                squares[rows, 0] = found.min(axis=1)
            else:
                found.partition(nearest - 1, axis=1)
                squares[rows] = found[:, :nearest]
        squares = np.sort(squares, axis=1)[:, int(known) :]
        return np.sqrt(np.maximum(squares + np.einsum("ij,ij->i", flows, flows)[:, None], 0)).mean(axis=1)

    def as_bytes(self) -> bytes:
        file = io.BytesIO()
        for array in (self.points, self.centres, self.cells):
            np.save(file, array, allow_pickle=False)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        file = io.BytesIO(content)
        return cls(*(np.load(file, allow_pickle=False) for _ in range(3)))


def _relative_squares(flows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Squared distances, each less the flow's own squared length."""
    points = points.astype(np.float64)
    squares = flows @ (-2 * points.T)
    squares += np.einsum("ij,ij->i", points, points)
    return squares
