"""The one fitness, and the one budget of evaluations, that every search over feature masks shares.

The ensemble paper sums each kept feature's mutual information with the label (Eq. 24), which is highest with every
feature. Here each feature's information counts as far as a kept feature carries it, so a second copy earns nothing,
and every kept feature pays for its place:

    sum over j of (I(Xj; Y) - min over kept i of I(Xj; Y | Xi)) / sum over j of I(Xj; Y) - PRICE * kept
"""

import numpy as np
from scipy.stats import entropy

from ml.preparation.task import DataPart, TrainingTask
from ml.runtime.progress import Progress
from ml.selection import SelectorResult

POPULATION = 30
ITERATIONS = 100
EVALUATIONS = POPULATION * ITERATIONS
MAX_ROWS = 50_000
MIN_BINS, MAX_BINS = 4, 16
# Pairs of features are counted in a grid of bins, which needs about this many rows to a cell.
ROWS_PER_CELL = 40
# What a feature must add to be worth keeping, as a share of all features' information.
FEATURE_COST = 0.002
PENALTY = 10.0
"""Lambda in Eq. 10."""
FEW_FEATURES = 8


def max_kept(candidates: int, keep: int) -> int:
    """A search keeps at most half of the features, as the paper's does, unless there are only a few."""
    return min(keep, candidates, max(candidates // 2, FEW_FEATURES))


class Fitness:
    """Scores positions in the unit cube, where a coordinate above one half keeps its feature. Higher is better.

    It remembers the best position, and stops counting when the budget is spent, so no search gets more than another.
    """

    def __init__(self, task: TrainingTask, keep: int, progress: Progress) -> None:
        self.size = len(task.features)
        self.limit = max_kept(self.size, keep)
        self.relevance, self._carried = _information(task.train.sample(MAX_ROWS, task.seed), task.seed, progress)
        self.evaluations = 0
        self.best, self.best_position = -np.inf, np.zeros(self.size)
        self._convergence: list[float] = []
        self._progress = progress

    @property
    def spent(self) -> bool:
        return self.evaluations >= EVALUATIONS

    def __call__(self, position: np.ndarray) -> float:
        kept = np.flatnonzero(position > 0.5)
        information = self._carried[:, kept].max(axis=1, initial=0).sum() / max(self.relevance.sum(), 1e-12)
        violation = max(len(kept) - self.limit, not len(kept)) / self.size
        # Defensive behaviour (Eqs. 3, 10 and 13): a mask that is empty or too large is penalised.
        fitness = float(information - FEATURE_COST * len(kept) - PENALTY * violation)
        if not self.spent:
            self.evaluations += 1
            if fitness > self.best:
                self.best, self.best_position = fitness, np.array(position, dtype=float)
            if self.evaluations % POPULATION == 0:
                self._convergence.append(self.best)
                self._progress.advance(0.5 + self.evaluations / EVALUATIONS / 2)
        return fitness

    def choice(self) -> SelectorResult:
        """The best mask found. One that still breaks the limit is cut to its most informative features."""
        order = np.argsort(-self.relevance, kind="stable")
        kept = order[self.best_position[order] > 0.5][: self.limit]
        return SelectorResult(self.relevance.tolist(), kept.tolist() or order[:1].tolist(), self._convergence)


def _information(part: DataPart, seed: int, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mutual information with the label, and at [j, i] how much of feature j's is also in feature i.

    Both are shares of the label's entropy. The estimate on shuffled labels is subtracted, to remove the bias of a table
    with many cells.
    """
    bins = min(max(round((len(part.targets) / ROWS_PER_CELL) ** 0.5), MIN_BINS), MAX_BINS)
    codes = [_binned(column, bins) for column in part.values.T]
    shuffled = np.random.default_rng(seed).permutation(part.targets)
    classes = part.targets.max() + 1

    def conditional_entropy(cells: np.ndarray, labels: np.ndarray) -> float:
        return entropy(np.bincount(cells * classes + labels)) - entropy(np.bincount(cells))

    joint = np.empty((len(codes), len(codes)))
    for first, code in enumerate(codes):
        for second in range(first + 1):
            cells = code * (codes[second].max() + 1) + codes[second]
            joint[first, second] = joint[second, first] = conditional_entropy(cells, shuffled) - conditional_entropy(
                cells, part.targets
            )
        progress.advance(((first + 1) / len(codes)) ** 2 / 2)
    joint /= entropy(np.bincount(part.targets))
    relevance = joint.diagonal().clip(min=0)
    return relevance, (relevance[:, None] + relevance - joint).clip(0, relevance[:, None])


def _binned(column: np.ndarray, bins: int) -> np.ndarray:
    """Small whole numbers for a column: its own values if they are few, or else quantiles."""
    levels, codes = np.unique(column, return_inverse=True)
    if len(levels) <= MAX_BINS + 1:
        return codes
    edges = np.unique(np.quantile(codes, np.arange(1, bins) / bins, method="lower"))
    # A value that fills a quantile, such as zero, gets a bin to itself.
    return np.unique(np.searchsorted(edges, codes) + np.searchsorted(edges, codes, "right"), return_inverse=True)[1]
