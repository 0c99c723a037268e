"""How rare a raw score is among benign flows, which is what makes the scores of different pathways comparable."""

import numpy as np

from ml.runtime.kernels import kernel

_CHUNK = 256


class Rarity:
    """Minus the log of the share of benign flows that score as high, for each column of raw scores."""

    def __init__(self, benign: np.ndarray) -> None:
        if not len(benign):
            raise ValueError("there are no benign scores")
        self._knots = []
        for scores in benign.T:
            levels, counts = np.unique(scores.astype(np.float64), return_counts=True)
            self._knots.append((levels, -np.log(np.cumsum(counts[::-1])[::-1] / (len(scores) + 1))))

    def of(self, raw: np.ndarray) -> np.ndarray:
        columns = np.array(raw.T, np.float64, order="C")
        return np.array([_rarities(scores, *knots) for scores, knots in zip(columns, self._knots, strict=True)]).T


@kernel
def _rarities(scores: np.ndarray, levels: np.ndarray, rarities: np.ndarray) -> np.ndarray:
    """Linear interpolation, with branchless binary searches run together, which is faster than `np.interp`."""
    found, below = np.empty(len(scores)), np.empty(_CHUNK, np.uint32)
    for start in range(0, len(scores), _CHUNK):
        some, left = scores[start : start + _CHUNK], len(levels)
        below[:] = 0
        while left > 1:
            half = np.uint32(left // 2)
            for at in range(len(some)):
                below[at] += half * (levels[below[at] + half] <= some[at])
            left -= left // 2
        for at in range(len(some)):
            low = below[at]
            slope = 2.0  # Past the highest benign score, rarity keeps growing, so that strong alerts still rank.
            if low + 1 < len(levels):
                slope = (rarities[low + 1] - rarities[low]) / (levels[low + 1] - levels[low])
            found[start + at] = rarities[low] + (0.0 if some[at] <= levels[low] else slope * (some[at] - levels[low]))
    return found
