"""A rank transform of the inputs, fitted on benign flows.

Benign flows repeat a few values, such as a window size or an empty reply, and spread the rest thinly. In ranks, a small
change from a common value is a long distance, and a large change within a sparse tail is a short one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ml.preparation.encoding import MAX_DEVIATIONS
from ml.runtime.kernels import kernel

LEVELS = 8_192
"""Inputs are rounded to this many levels, so that ranking one is a single look-up."""
SPAN = 12**0.5
"""Scales uniform ranks to a standard deviation of 1."""
_PER_DEVIATION, _MIDDLE = np.float32((LEVELS - 1) / (2 * MAX_DEVIATIONS)), np.float32(LEVELS / 2 - 0.25)


@dataclass
class Ranks:
    table: np.ndarray
    """The rank of each level of each input, of shape (inputs, `LEVELS`)."""

    @classmethod
    def among(cls, benign: np.ndarray) -> Self:
        levels = _levels(np.ascontiguousarray(benign, np.float32))
        counts = np.array([np.bincount(column, minlength=LEVELS) for column in levels.T])
        ranks = (counts.cumsum(axis=1) - counts / 2) / len(benign) * SPAN
        # Outside the benign range, the rank keeps growing by one for each standard deviation.
        each = np.arange(LEVELS)
        beyond = each - np.clip(each, levels.min(axis=0)[:, None], levels.max(axis=0)[:, None])
        return cls((ranks + beyond * 2 * MAX_DEVIATIONS / LEVELS).astype(np.float32))

    def of(self, inputs: np.ndarray) -> np.ndarray:
        if self.table.shape != (inputs.shape[1], LEVELS):
            raise ValueError("the ranks do not fit the inputs")
        return _ranks(np.ascontiguousarray(inputs, np.float32), np.ascontiguousarray(self.table, np.float32))


@kernel
def _levels(inputs: np.ndarray) -> np.ndarray:
    levels = np.empty(inputs.shape, np.uint16)
    for row in range(inputs.shape[0]):
        for column in range(inputs.shape[1]):
            scaled = inputs[row, column] * _PER_DEVIATION + _MIDDLE
            levels[row, column] = min(scaled, np.float32(LEVELS - 1)) if scaled > 0 else np.float32(0)
    return levels


@kernel
def _ranks(inputs: np.ndarray, table: np.ndarray) -> np.ndarray:
    levels, ranks = _levels(inputs), np.empty_like(inputs)
    for row in range(inputs.shape[0]):
        for column in range(inputs.shape[1]):
            ranks[row, column] = table[column, levels[row, column]]
    return ranks
