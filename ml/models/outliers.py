"""Finds the flows of a site's unlabelled traffic that nothing independent supports, since they may be attacks."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ml.detectors.neighbours import Neighbours, sampled_rows
from ml.detectors.novelty import SERVICE_DISTANCE, common_services, to_points
from ml.preparation import support
from ml.preparation.encoding import fit_features, hash_values, to_inputs, to_values
from ml.preparation.examples import Examples
from ml.preparation.splits import Split

WITNESSES = 2
"""How many witnesses besides its own must have a flow like it."""
REPEATS = 10
"""How many other flows must be like it, where there are no hosts to tell witnesses apart."""
DISTANCE_FACTOR = 2.0
"""Flows are alike within this multiple of the median conversation's distance, or within `SERVICE_DISTANCE`."""
MAX_CONVERSATIONS, MAX_FLOWS, MAX_SHARE = 0.8, 5.0, 0.05
"""Benign flows like the outliers will alert, so outliers are limited: in multiples of the budget, and as a share."""
REPEAT_GRID, POINTS_PER_WITNESS = 1.0, 32
MAX_EXACT, BATCH = 4_000, 65_536


def without_outliers(examples: Examples, split: Split, budget: float, seed: int) -> tuple[Examples, Split]:
    """Take the least supported flows out of the training and validation parts."""
    rows = np.union1d(split.train, split.validation)
    most_flows = min(MAX_FLOWS * budget, MAX_SHARE) * len(rows)
    if examples.host_observations is None:
        conversations = witnesses = np.arange(len(rows))
        needed = REPEATS
    else:
        conversations = support.conversations(seen := examples.host_observations[rows])
        witnesses = support.witnesses(seen, np.bincount(conversations)[conversations] > most_flows)
        needed = WITNESSES
    distances = _support_distances(_points(examples, rows), witnesses, needed, seed)
    flows = pd.DataFrame({"row": rows, "conversation": conversations, "distance": distances})
    usual = flows.groupby("conversation")["distance"].median().median()
    unsupported = flows[distances > max(SERVICE_DISTANCE, DISTANCE_FACTOR * usual)].groupby("conversation")
    ranked = unsupported["distance"].agg(["size", "median"]).sort_values("median", ascending=False, kind="stable")
    outliers: list[np.ndarray] = []
    for conversation, size in ranked["size"].items():
        if size <= most_flows and len(outliers) + 1 <= MAX_CONVERSATIONS * budget * len(rows):
            outliers.append(unsupported.get_group(conversation)["row"].to_numpy())
            most_flows -= size
    left_out = np.concatenate([rows[:0], *outliers])
    train, validation = (part[~np.isin(part, left_out)] for part in (split.train, split.validation))
    if not len(validation):
        return examples, split
    return replace(examples, outliers=outliers), Split(train, validation, split.test)


def trusted_rows(examples: Examples, split: Split) -> np.ndarray:
    """The rows of all parts, but for test rows that share a conversation with outliers and would make it a habit."""
    test = split.test
    if examples.outliers and examples.host_observations is not None:
        conversations = support.conversations(examples.host_observations)
        test = test[~np.isin(conversations[test], conversations[np.concatenate(examples.outliers)])]
    return np.concatenate([split.train, split.validation, test])


def _points(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """The flows as `novelty` sees them, but for their hosts' habits, which an attack that repeats would have shaped."""
    table = examples.inputs.take(rows)
    features = fit_features(table, keep_constant=True)
    inputs = to_inputs(features, to_values(features, table))
    return to_points(inputs, common_services(features, inputs), None)


def _support_distances(points: np.ndarray, witnesses: np.ndarray, needed: int, seed: int) -> np.ndarray:
    """How far each flow is from the last of the `needed` nearest other witnesses."""
    pieces = (slice(start, start + BATCH) for start in range(0, len(points), BATCH))
    keys = [hash_values(np.column_stack([witnesses[at], np.rint(points[at] / REPEAT_GRID) + 0.0])) for at in pieces]
    _, distinct, repeats = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    # No witness may fill a cell of the search, or it would hide the others.
    known = distinct[pd.Series(distinct).groupby(witnesses[distinct]).cumcount() < POINTS_PER_WITNESS]
    known = known[sampled_rows(len(known), seed)]

    def search(among: Neighbours, rows: np.ndarray) -> np.ndarray:
        return among.distances_to_others(points[rows], witnesses[rows], witnesses[known], needed, one_each=True)[:, -1]

    found = search(Neighbours.of(points[known], seed), distinct)
    # Cells can part a rare service's flows from each other, so the farthest flows are searched for again.
    farthest = np.argsort(-found, kind="stable")[: min((found > SERVICE_DISTANCE).sum(), MAX_EXACT)]
    found[farthest] = search(Neighbours.exact(points[known]), distinct[farthest])
    return found[repeats]
