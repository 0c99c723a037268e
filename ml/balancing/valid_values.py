"""From generated inputs back to values that a real flow could have."""

from collections.abc import Sequence

import numpy as np

from ml.preparation.encoding import EncodedFeature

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
