"""Scores boosted trees from their ONNX graph, several times faster than ONNX Runtime.

Walking a tree mispredicts a branch at every level. Here every node is tested instead, on many flows at once, and a
failed test masks out the leaves to its left. The first leaf that remains is the flow's (Lucchese and others,
QuickScorer, 2015).
"""

from functools import partial

import numpy as np

from ml.detectors.onnx_parser import outline_of
from ml.runtime.kernels import kernel
from ml.runtime.simd import LANES, broadcast, load, mask_where_greater, store

MAX_LEAVES = 32
BLOCK = 2 * LANES
# Multiplied by this de Bruijn number, each of the 32 powers of two has different top five bits.
_DE_BRUIJN = 0x077CB531


class CompiledTrees:
    def __init__(self, graph: bytes) -> None:
        (forest,) = outline_of(graph).graph.node
        attributes = {each.name: each for each in forest.attribute}

        def integers(name: str) -> np.ndarray:
            return np.array(attributes[name].ints, dtype=np.int64)

        trees, left, right = (integers(f"nodes_{name}") for name in ("treeids", "truenodeids", "falsenodeids"))
        roots = np.flatnonzero(integers("nodes_nodeids") == 0)
        # Nodes are listed tree by tree, each after its parent. A leaf has no children, and so points at the root.
        inner = left > 0
        first, count = _leaves_under(inner, roots[trees] + left, roots[trees] + right)
        lefts = (roots[trees] + left)[inner]
        if count.max() > MAX_LEAVES:
            raise ValueError(f"a tree has more than {MAX_LEAVES} leaves")
        self._kept = (~(((1 << count[lefts]) - 1) << first[lefts])).astype(np.uint32)
        self._features = integers("nodes_featureids")[inner].astype(np.uint32)
        self._limits = np.array(attributes["nodes_values"].floats, dtype=np.float32)[inner]
        self._starts = np.append(0, np.bincount(trees[inner], minlength=len(roots)).cumsum()).astype(np.uint32)

        owners = integers("target_treeids")
        slots = (_DE_BRUIJN << first[roots[owners] + integers("target_nodeids")] & 0xFFFFFFFF) >> 27
        self._leaves = np.zeros((len(roots), MAX_LEAVES), np.float32)
        self._leaves[owners, slots] = attributes["target_weights"].floats
        self._targets = np.zeros(len(roots), np.uint32)
        self._targets[owners] = integers("target_ids")
        self._outputs = attributes["n_targets"].i
        if not self._targets.max() < self._outputs <= len(roots):
            raise ValueError("the trees do not fit their outputs")

    def margins(self, inputs: np.ndarray) -> np.ndarray:
        """Of shape (flows, outputs)."""
        if self._features.max(initial=0) >= inputs.shape[1]:
            raise ValueError("the trees read more inputs than there are")
        nodes = (self._starts, self._features, self._limits, self._kept)
        return _sum(np.ascontiguousarray(inputs, np.float32), *nodes, self._leaves, self._targets, self._outputs)


@partial(kernel, boundscheck=True)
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


@kernel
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
    width = inputs.shape[1]
    margins, sums = np.empty((len(inputs), outputs), np.float32), np.empty((outputs, BLOCK), np.float32)
    columns, alive = np.zeros((width, BLOCK), np.float32), np.empty(BLOCK, np.uint32)
    for start in range(0, len(inputs), BLOCK):
        block = inputs[start : start + BLOCK]
        for row in range(len(block)):
            for feature in range(width):
                columns[feature, row] = block[row, feature]
        sums[:] = 0
        for tree in range(len(targets)):
            first = second = broadcast(np.uint32(0xFFFFFFFF))
            for node in range(starts[tree], starts[tree + 1]):
                at, limit, mask = features[node] * BLOCK, broadcast(limits[node]), broadcast(kept[node])
                first = mask_where_greater(first, mask, load(columns, at), limit)
                second = mask_where_greater(second, mask, load(columns, at + LANES), limit)
            store(alive, 0, first)
            store(alive, LANES, second)
            for row in range(BLOCK):
                lowest = alive[row] & np.uint32(-np.int32(alive[row]))
                alive[row] = np.uint32(lowest * np.uint32(_DE_BRUIJN)) >> np.uint32(27)
            target = targets[tree]
            for row in range(BLOCK):
                sums[target, row] += leaves[tree, alive[row]]
        for row in range(len(block)):
            for output in range(outputs):
                margins[start + row, output] = sums[output, row]
    return margins
