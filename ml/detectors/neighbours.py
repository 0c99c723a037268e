"""Approximate nearest-neighbour distances from flows to a set of known flows."""

import io
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ml.runtime.kernels import kernel
from ml.runtime.npy import to_npy
from ml.runtime.simd import LANES, add_squared_difference, broadcast, load, store

NEAREST = 3
MAX_POINTS = 32_000
CELL = 320
"""How many known flows a search compares with. About half are in the cell's cluster, and the rest just outside it."""
_BATCH = 256
_TAKEN = np.int32(2**31 - 1)


@dataclass
class Neighbours:
    """Known flows, divided into overlapping cells so that a search costs the same however many there are."""

    points: np.ndarray
    centres: np.ndarray
    cells: np.ndarray
    """For each centre, positions in `points`."""

    @classmethod
    def among(cls, points: np.ndarray, seed: int) -> Self:
        return cls.of(points[sampled_rows(len(points), seed)], seed)

    @classmethod
    def of(cls, points: np.ndarray, seed: int) -> Self:
        """Keep points, which `sampled_rows` has chosen, in their order."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore", ConvergenceWarning)
            clusters = KMeans(max(1, 2 * len(points) // CELL), max_iter=10, random_state=seed).fit(points)
        cells = []
        for cell, distances in enumerate(clusters.transform(points).T):
            # A crowded cell keeps a random share of its own flows, so that its edges stay covered.
            distances[clusters.labels_ == cell] = -1
            cells.append(np.argsort(distances, kind="stable")[:CELL])
        return cls(points, clusters.cluster_centers_, np.array(cells, dtype=np.int32))

    @classmethod
    def exact(cls, points: np.ndarray) -> Self:
        """One cell of all the points, for searches that are few enough."""
        return cls(points, points[:1], np.arange(len(points))[None])

    def distances(self, flows: np.ndarray, *, known: bool = False, nearest: int = NEAREST) -> np.ndarray:
        """Each flow's mean distance to its `nearest` known flows. With `known`, a flow does not count itself."""
        return self.nearest(flows, nearest + known)[0][:, int(known) :].mean(axis=1)

    def nearest(self, flows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each flow's distances to its `count` nearest known flows, and their positions in `points`."""
        flows = np.ascontiguousarray(flows, np.float32)
        cells, order, starts = self._by_cell(flows)
        size = self.cells.shape[1]
        squares, places = _search(flows, order, starts, self._by_column[1], min(count, size))
        return np.sqrt(squares, dtype=np.float64), self.cells[cells[:, None], places.clip(max=size - 1)]

    def distances_to_others(
        self, flows: np.ndarray, groups: np.ndarray, known_groups: np.ndarray, count: int, *, one_each: bool = False
    ) -> np.ndarray:
        """Each flow's distances to the `count` nearest known flows outside its group, infinite where there are too few.

        With `one_each`, they are also of different groups.
        """
        from sklearn.metrics import euclidean_distances

        _, order, starts = self._by_cell(np.ascontiguousarray(flows, np.float32))
        found = np.empty((len(flows), count))
        for cell, members in zip(self.cells, np.split(order, starts[1:-1]), strict=True):
            names = known_groups[cell] if one_each else cell
            for rows in (members[start : start + _BATCH] for start in range(0, len(members), _BATCH)):
                squares = euclidean_distances(flows[rows], self.points[cell], squared=True)
                squares[groups[rows, None] == known_groups[cell]] = np.inf
                for rank in range(count):
                    found[rows, rank] = squares.min(axis=1)
                    squares[names[squares.argmin(axis=1), None] == names] = np.inf
        return np.sqrt(found)

    def _by_cell(self, flows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each flow's cell, the flows in the order of their cells, and where each cell starts in that order."""
        if flows.shape[1] != self.points.shape[1]:
            raise ValueError("the flows are not as wide as the known ones")
        _, places = _search(flows, np.arange(len(flows)), np.array([0, len(flows)]), self._by_column[0], 1)
        cells = places[:, 0].astype(np.uint16)
        starts = np.append(0, np.bincount(cells, minlength=len(self.cells)).cumsum())
        return cells, np.argsort(cells, kind="stable"), starts

    @cached_property
    def _by_column(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres as one group of points, and the cells as a group each."""
        if (len(self.cells), self.points.shape[1]) != self.centres.shape or self.cells.size > 2 * len(self.points):
            raise ValueError("the points, centres and cells do not fit together")
        return _grouped(self.centres, np.arange(len(self.cells))[None]), _grouped(self.points, self.cells)

    def as_bytes(self) -> bytes:
        return b"".join(map(to_npy, (self.points, self.centres, self.cells)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        file = io.BytesIO(content)
        return cls(*(np.load(file, allow_pickle=False) for _ in range(3)))


def sampled_rows(count: int, seed: int) -> np.ndarray:
    """As many of `count` rows as a search keeps, in random order."""
    return np.random.default_rng(seed).permutation(count)[:MAX_POINTS]


def _grouped(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The points of each group, of shape (width, groups, size), padded with infinities to a multiple of `LANES`."""
    columns = np.full((points.shape[1], len(points) + 1), np.inf, np.float32)
    columns[:, :-1] = points.T
    return columns.take(np.pad(groups, [(0, 0), (0, -groups.shape[1] % LANES)], constant_values=len(points)), axis=1)


@kernel
def _search(
    flows: np.ndarray, order: np.ndarray, starts: np.ndarray, groups: np.ndarray, nearest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's least squared distances to its group's points, and those points' places in the group.

    The flows of a group are `order[starts[group] : starts[group + 1]]`. Four go at once, to share each load of points.
    """
    width, count, size = groups.shape
    least, places = np.empty((len(flows), nearest), np.int32), np.empty((len(flows), nearest), np.int32)
    squares, rows = np.empty((4, size), np.float32), np.empty(4, np.int64)
    # Non-negative floats sort in the same order as their bit patterns.
    bits = squares.view(np.int32)
    for group in range(count):
        for first in range(starts[group], starts[group + 1], 4):
            taken = min(4, starts[group + 1] - first)
            for at in range(4):
                rows[at] = order[first + min(at, taken - 1)]
            a, b, c, d = rows[0], rows[1], rows[2], rows[3]
            for tile in range(0, size, LANES):
                to_a = to_b = to_c = to_d = broadcast(np.float32(0))
                for column in range(width):
                    points = load(groups, (column * count + group) * size + tile)
                    to_a = add_squared_difference(to_a, points, broadcast(flows[a, np.uint64(column)]))
                    to_b = add_squared_difference(to_b, points, broadcast(flows[b, np.uint64(column)]))
                    to_c = add_squared_difference(to_c, points, broadcast(flows[c, np.uint64(column)]))
                    to_d = add_squared_difference(to_d, points, broadcast(flows[d, np.uint64(column)]))
                store(squares, tile, to_a)
                store(squares, size + tile, to_b)
                store(squares, 2 * size + tile, to_c)
                store(squares, 3 * size + tile, to_d)
            for at in range(taken):
                for rank in range(nearest):
                    lowest, place = _TAKEN, np.int32(size - 1)
                    for point in range(size):
                        lowest = min(lowest, bits[at, point])
                    for point in range(size):
                        place = min(place, np.int32(point) if bits[at, point] == lowest else _TAKEN)
                    least[rows[at], rank], places[rows[at], rank], bits[at, place] = lowest, place, _TAKEN
    return least.view(np.float32), places
