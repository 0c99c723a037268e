"""How a classifier's inputs are scaled before its network reads them.

Some attacks differ from benign flows only by a few bytes of a window size, which is a few thousandths of a standard
score: too little for a network to learn. In ranks it is a long step.
"""

from typing import Self

import numpy as np

from ml.detectors.ranks import SPAN, Ranks
from ml.runtime.npy import from_npy, to_npy

RANKS = "ranks.npy"
MAX_ROWS = 200_000
STANDARD_SHARE = np.float32(0.3)
"""This much of the standard score is added, so that values far out in a tail stay far out."""


class RankScaling:
    """Turns standard scores into ranks among the training flows, or leaves them as they are if `files` has none."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files, self.ranked = files, RANKS in files
        self._ranks = Ranks(from_npy(files[RANKS])) if self.ranked else None

    @classmethod
    def among(cls, inputs: np.ndarray, weight: float) -> Self:
        """Ranks among `inputs`, spread to a standard deviation of `weight`."""
        table = Ranks.among(inputs[:: len(inputs) // MAX_ROWS + 1]).table
        return cls({RANKS: to_npy(table * weight + SPAN / 2 * (1 - weight))})

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Scale flows or windows of flows. An absent flow stays NaN."""
        if self._ranks is None:
            return inputs
        scaled = self._ranks.of(inputs.reshape(-1, inputs.shape[-1])).reshape(inputs.shape)
        scaled += STANDARD_SHARE * inputs - SPAN / 2
        return scaled
