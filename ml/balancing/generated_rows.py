"""The rules that all balancers share: how many rows each rare class gets, and which generated values are valid."""

from collections.abc import Sequence

import numpy as np

from ml.preparation.encoding import EncodedFeature

# A class is filled up to this share of the largest one.
SHARE = 0.1
MAX_PER_CLASS = 10_000
MAX_PER_REAL_ROW = 50
MAX_ROWS = 200_000


def rare_classes(targets: np.ndarray) -> dict[int, int]:
    """How many rows to make for each rare class, by IGAN's imbalanced data filter. A single row gets none."""
    counts = np.bincount(targets)
    level = min(int(counts.max() * SHARE), MAX_PER_CLASS, MAX_ROWS // len(counts))
    return {
        target: min(level - count, count * MAX_PER_REAL_ROW)
        for target, count in enumerate(counts.tolist())
        if 2 <= count < level
    }


def undersampled(targets: np.ndarray, seed: int) -> np.ndarray:
    """Sorted positions that leave no class more than half the rows of the largest."""
    random = np.random.default_rng(seed)
    most = np.bincount(targets).max() // 2
    kept = [random.permutation(np.flatnonzero(targets == target))[:most] for target in np.unique(targets)]
    return np.sort(np.concatenate(kept))


# A column with so few values in a class, such as a flag, a protocol number or a service's port, takes no others.
FEW_LEVELS = 4


def valid_values(features: Sequence[EncodedFeature], inputs: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Values for one class's generated inputs, limited to what its `real` values allow.

    Numbers stay in the class's range, and are rounded if all its real ones are integers. Categories are the class's
    own.
    """
    values = np.empty((len(inputs), len(features)), dtype=np.float32)
    at = 0
    for index, feature in enumerate(features):
        seen = np.unique(real[:, index])
        seen = seen[~np.isnan(seen)]
        if feature.categories is not None:
            values[:, index] = seen[inputs[:, at + seen.astype(int)].argmax(axis=1)]
        else:
            values[:, index] = _numbers(feature, inputs[:, at].astype(np.float64), seen) if len(seen) else np.nan
        at += feature.width
    return values


def _numbers(feature: EncodedFeature, scaled: np.ndarray, seen: np.ndarray) -> np.ndarray:
    logged = scaled * feature.deviation + feature.mean
    numbers = np.copysign(np.expm1(np.abs(logged)), logged) * feature.unit
    if len(seen) <= FEW_LEVELS:
        return seen[np.abs(numbers[:, None] - seen).argmin(axis=1)]
    return np.clip(numbers.round() if (seen == seen.round()).all() else numbers, seen[0], seen[-1])
