"""Means, confidence intervals and significance tests."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import stats

from ml.studies.result import Estimate

RESAMPLES = 1_000


def mean_and_std(figures: Iterable[float | None]) -> Estimate:
    """The mean and standard deviation of the folds that have the figure."""
    known = [figure for figure in figures if figure is not None]
    return Estimate(
        value=float(np.mean(known)) if known else None,
        deviation=float(np.std(known, ddof=1)) if len(known) > 1 else None,
    )


def exact_share(hits: int, flows: int) -> Estimate:
    """A share with its 95% Clopper-Pearson interval, which stays wide when all of a few flows are hits."""
    if not flows:
        return Estimate(value=None)
    low, high = stats.binomtest(hits, flows).proportion_ci()
    return Estimate(value=hits / flows, low=low, high=high)


def bootstrap_share(hits: int, flows: int, seed: int) -> Estimate:
    """A share with its 95% percentile bootstrap interval. The hits in a resample of the flows are binomial."""
    if not flows:
        return Estimate(value=None)
    low, high = np.percentile(np.random.default_rng(seed).binomial(flows, hits / flows, RESAMPLES) / flows, (2.5, 97.5))
    return Estimate(value=hits / flows, low=low, high=high)


def paired_t_test(ours: Sequence[float | None], theirs: Sequence[float | None]) -> tuple[Estimate, float | None]:
    """The difference fold by fold, and the p-value of a paired t-test unless the difference never varies."""
    differences = [a - b for a, b in zip(ours, theirs, strict=True) if a is not None and b is not None]
    estimate = mean_and_std(differences)
    varies = (estimate.deviation or 0) > 1e-12
    return estimate, float(stats.ttest_1samp(differences, 0).pvalue) if varies else None
