"""Which classes are rare and how many rows each is given: IGAN's imbalanced data filter, which all balancers share."""

import numpy as np

# A class is filled up to this share of the largest one.
SHARE = 0.1
MAX_PER_CLASS = 10_000
MAX_PER_REAL_ROW = 50
MAX_ROWS = 200_000


def rare_classes(targets: np.ndarray) -> dict[int, int]:
    """How many rows to make for each rare class. One row alone gives nothing to vary, so its class gets none."""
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
