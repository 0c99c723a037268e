"""The margins of boosted trees, from their ONNX graph, several times faster than ONNX Runtime gives them.

Walking a tree mispredicts a branch at every level. Here every node is tested instead, on many flows at once, and a
failed test strikes out the leaves to its left. The first leaf that remains is the flow's (Lucchese and others,
QuickScorer, 2015).
"""

import numpy as np
from numba import njit

from ml.onnx_outline import outline_of

MOST_LEAVES = 32
BLOCK = 256
# Times this de Bruijn number, each of the 32 single bits gives its own five top bits.
_SPREAD = 0x077CB531


class Forest:
    def __init__(self, graph: bytes) -> None:
        (forest,) = outline_of(graph).graph.node
        stated = {each.name: each for each in forest.attribute}

        def whole(name: str) -> np.ndarray:
            return np.array(stated[name].ints, dtype=np.int64)

        trees, left, right = (whole(f"nodes_{name}") for name in ("treeids", "truenodeids", "falsenodeids"))
        roots = np.flatnonzero(whole("nodes_nodeids") == 0)
        # Nodes are listed tree by tree, each after its parent. A leaf has no children, and so points at the root.
        inner = left > 0
        first, count = _leaves_under(inner, roots[trees] + left, roots[trees] + right)
        lefts = (roots[trees] + left)[inner]
        if count.max() > MOST_LEAVES:
            raise ValueError(f"a tree has more than {MOST_LEAVES} leaves")
        self._kept = (~(((1 << count[lefts]) - 1) << first[lefts])).astype(np.uint32)
        self._features = whole("nodes_featureids")[inner].astype(np.uint32)
        self._limits = np.array(stated["nodes_values"].floats, dtype=np.float32)[inner]
        self._starts = np.append(0, np.bincount(trees[inner], minlength=len(roots)).cumsum())

        owners = whole("target_treeids")
        slots = (_SPREAD << first[roots[owners] + whole("target_nodeids")] & 0xFFFFFFFF) >> 27
        self._leaves = np.zeros((len(roots), MOST_LEAVES), np.float32)
        self._leaves[owners, slots] = stated["target_weights"].floats
        self._targets = np.zeros(len(roots), np.uint32)
        self._targets[owners] = whole("target_ids")
        self._outputs = stated["n_targets"].i
        if not self._targets.max() < self._outputs <= len(roots):
            raise ValueError("the trees do not fit their outputs")

    def margins(self, inputs: np.ndarray) -> np.ndarray:
        """Of shape (flows, outputs)."""
        if self._features.max(initial=0) >= inputs.shape[1]:
            raise ValueError("the trees read more inputs than there are")
        nodes = (self._starts, self._features, self._limits, self._kept)
        return _sum(np.ascontiguousarray(inputs, np.float32), *nodes, self._leaves, self._targets, self._outputs)


@njit(cache=True, boundscheck=True)
def _leaves_under(inner: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the place in its tree of the leftmost leaf under it, and the number of leaves under it."""
    first, count = np.zeros(len(inner), np.int64), np.ones(len(inner), np.int64)
    for node in range(len(inner) - 1, -1, -1):
        if inner[node]:
            count[node] = count[left[node]] + count[right[node]]
    for node in range(len(inner)):
        if inner[node]:
            first[left[node]], first[right[node]] = first[node], first[node] + count[left[node]]
    return first, count


@njit(cache=True, nogil=True)
def _sum(
    inputs: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    limits: np.ndarray,
    kept: np.ndarray,
    leaves: np.ndarray,
    targets: np.ndarray,
    outputs: int,
) -> np.ndarray:
    margins = np.zeros((outputs, len(inputs)), np.float32)
    columns, alive = np.empty((inputs.shape[1], BLOCK), np.float32), np.empty(BLOCK, np.uint32)
    for start in range(0, len(inputs), BLOCK):
        size = min(BLOCK, len(inputs) - start)
        for row in range(size):
            for feature in range(inputs.shape[1]):
                columns[feature, row] = inputs[start + row, feature]
        for tree in range(len(targets)):
            for row in range(size):
                alive[row] = 0xFFFFFFFF
            for node in range(starts[tree], starts[tree + 1]):
                column, limit, mask = columns[features[node]], limits[node], kept[node]
                for row in range(size):
                    alive[row] &= np.uint32(0xFFFFFFFF) if column[row] <= limit else mask
            sums, values = margins[targets[tree], start:], leaves[tree]
            for row in range(size):
                lowest = alive[row] & np.uint32(-np.int32(alive[row]))
                sums[row] += values[np.uint32(lowest * np.uint32(_SPREAD)) >> np.uint32(27)]
    return margins.T
