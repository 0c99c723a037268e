"""Thresholds that keep all of a model's pathways within one false-alarm budget, set on held-out benign flows."""

from typing import Self

import numpy as np

from ml.detectors.tail_probability import Rarity

THRESHOLD = 0.5
"""Every model's scores run from 0 to 1, and a flow alerts from this score up."""
RISK = 0.01
"""The accepted chance that thresholds set on a sample overspend on traffic like that sample."""
OVERSPEND = 1.3
"""Thresholds aim at the budget itself, and `RISK` applies to this multiple of it."""
DEFAULT_BUDGET = 0.01
RECALL_TOLERANCE = 0.001
"""The share of known attacks that may be missed to leave more of the budget for unseen ones."""


class Calibration:
    """Puts each pathway's raw scores on one scale.

    A score is `rarity / (rarity + rarity of the threshold)`, which is one half at the threshold.
    """

    def __init__(self, benign: np.ndarray, thresholds: np.ndarray) -> None:
        """`benign` holds raw scores of shape (flows, pathways)."""
        self.benign, self.thresholds = benign, thresholds
        self._rarity = Rarity(benign)
        self._threshold_rarity = self._rarity.of(thresholds[None])

    @classmethod
    def within(cls, benign: np.ndarray, shares: list[float], budget: float, risk: float | None = None) -> Self:
        """Set thresholds for a budget, which `shares` divides between the pathways.

        `risk` is the accepted chance of exceeding the budget, `tolerable_risk` if unset.
        """
        risk = risk or tolerable_risk(len(benign), budget)
        return cls(benign, _thresholds(benign, np.array(shares) / max(shares), budget, risk))

    def scores(self, raw: np.ndarray) -> np.ndarray:
        """Scores from 0 to 1, of the same shape as `raw`."""
        rarity = self._rarity.of(raw)
        scores = (rarity / (rarity + self._threshold_rarity)).astype(np.float32)
        below = np.nextafter(np.float32(THRESHOLD), np.float32(0))
        return np.where(raw > self.thresholds, np.maximum(scores, THRESHOLD), np.minimum(scores, below))


def small_sample_warnings(benign: int, budget: float) -> list[str]:
    """A warning, if there are so few benign flows that even their highest score may be too low a threshold."""
    if (1 - budget) ** benign <= RISK:
        return []
    return [
        f"Only {benign:,} benign flows were there to set thresholds on, too few for a false-alarm budget of "
        f"{budget * 100:g}%. Expect attacks to be missed and the budget to be broken."
    ]


def tolerable_risk(benign: int, budget: float) -> float:
    """The highest chance of exceeding the budget, up to 0.5, that keeps that of exceeding `OVERSPEND` at `RISK`."""
    from scipy.special import bdtr

    allowed = _allowed(benign, budget * OVERSPEND, RISK)
    return float(np.clip(bdtr(allowed + np.arange(2), benign, budget).mean(), RISK, 0.5))


def split_budget(
    benign: np.ndarray,
    attacks: np.ndarray,
    shares: list[float],
    budget: float,
    risk: float = RISK,
    tolerance: float = RECALL_TOLERANCE,
) -> list[float]:
    """Divide a budget so that the first pathway has what known attacks need, and the rest goes to finding unseen ones.

    The first pathway starts from its share of at most `DEFAULT_BUDGET`, and grows while validation recall does.
    """
    first, others = shares[0] * min(1.0, DEFAULT_BUDGET / budget), np.array(shares[1:])
    grown = np.array([[first * factor, *others / others.sum() * (1 - first)] for factor in (1, 2, 4, 8, 32)])
    grown /= grown.sum(axis=1, keepdims=True)
    caught = [(attacks > _thresholds(benign, each / each.max(), budget, risk)).any(axis=1).sum() for each in grown]
    return grown[np.argmax(np.array(caught) >= max(caught) - tolerance * len(attacks))].tolist()


def _allowed(benign: int, budget: float, risk: float) -> int:
    """How many of the benign flows may alert."""
    from scipy.special import bdtr

    # A threshold that k of n flows exceed is over budget with probability P(Binomial(n, budget) <= k).
    chances = bdtr(np.arange(benign * budget), benign, budget)
    return max(0, int(np.searchsorted(chances, risk)) - 1)


def _thresholds(benign: np.ndarray, shares: np.ndarray, budget: float, risk: float = RISK) -> np.ndarray:
    """The lowest thresholds, in proportion to `shares`, at which all pathways together stay within the budget."""
    allowed = _allowed(len(benign), budget, risk)
    descending = -np.sort(-benign, axis=0)
    pathways = np.arange(benign.shape[1])

    def at(count: int) -> np.ndarray:
        # The margin keeps a flow that ties with a threshold from alerting on a rounding difference.
        return descending[(count * shares).astype(int), pathways] + 1e-3

    low, high = 0, allowed
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if (benign > at(middle)).any(axis=1).sum() <= allowed else (low, middle - 1)
    return at(low)
