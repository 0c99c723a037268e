"""Nearest-neighbour editing of benign labels that few other flows support.

A network memorizes a rare benign flow, and then passes every unseen attack that looks like it.
"""

from dataclasses import replace

import numpy as np

from ml.preparation.task import DataPart

ISOLATED_SHARE = 0.005
REFERENCE_FLOWS, NEIGHBOURS = 8192, 24
"""A flow's distance to a class is that to the farthest of so many neighbours, in a sample of so many flows."""


def with_edited_labels(part: DataPart, seed: int) -> DataPart:
    """The most isolated benign flows take the nearest attack's class, if they lie nearer to attacks than to benign."""
    reference = np.random.default_rng(seed).permutation(len(part.targets))[:REFERENCE_FLOWS]
    normal, attacks = reference[part.targets[reference] == 0], reference[part.targets[reference] > 0]
    benign = np.flatnonzero(part.targets == 0)
    if not (count := int(len(benign) * ISOLATED_SHARE)) or min(len(normal), len(attacks)) < NEIGHBOURS:
        return part
    to_benign, _ = _search(part.inputs, benign, normal)
    isolated = np.argsort(to_benign, kind="stable")[-count:]
    to_attacks, nearest = _search(part.inputs, benign[isolated], attacks)
    targets = part.targets.copy()
    targets[benign[isolated]] = np.where(to_attacks < to_benign[isolated], part.targets[nearest], 0)
    return replace(part, targets=targets)


def _search(inputs: np.ndarray, rows: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`, its distance to the flows `among`, and the nearest of them."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute").fit(inputs[among])
    found = (search.kneighbors(inputs[piece]) for piece in np.array_split(rows, len(rows) // 65_536 + 1))
    distances, nearest = zip(*((far[:, -1].copy(), among[near[:, 0]]) for far, near in found), strict=True)
    return np.concatenate(distances), np.concatenate(nearest)
