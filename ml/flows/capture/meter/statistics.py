"""Statistics from running sums."""

from typing import NamedTuple

import numpy as np

from ml.flows.capture.records import RUNNING_SUMS
from ml.runtime.jit import kernel


class SummaryStatistics(NamedTuple):
    """One value for each flow. No samples give zeros; the deviation divides by n - 1, and is 0 for one sample."""

    min: np.ndarray
    max: np.ndarray
    mean: np.ndarray
    std: np.ndarray


def summarize(all_sums: np.ndarray, unit: float = 1) -> SummaryStatistics:
    out = np.empty((4, len(all_sums)))
    # Contiguous input needs only one compiled version, whether it was a strided field, a whole array or one row.
    _summarize(_contiguous(all_sums), float(unit), out)
    return SummaryStatistics(*out)


def both_ways(flows: np.ndarray) -> np.ndarray:
    """The payload lengths of the two sides together."""
    src, dst = _contiguous(flows["src"]["length"]), _contiguous(flows["dst"]["length"])
    both = np.empty(len(flows), RUNNING_SUMS)
    for field in ("count", "total", "squares"):
        both[field] = src[field] + dst[field]
    both["max"] = np.maximum(src["max"], dst["max"])
    both["min"] = np.minimum(*(np.where(side["count"] > 0, side["min"], both["max"]) for side in (src, dst)))
    return both


def _contiguous(all_sums: np.ndarray) -> np.ndarray:
    """Contiguous, copied as plain bytes and not field by field."""
    return np.ascontiguousarray(all_sums.view(f"V{RUNNING_SUMS.itemsize}")).view(RUNNING_SUMS)


@kernel
def _summarize(all_sums: np.ndarray, unit: float, out: np.ndarray) -> None:
    for index in range(len(all_sums)):
        sums = all_sums[index]
        mean = sums.total / max(sums.count, 1.0)
        variance = 0.0
        if sums.max > sums.min:
            variance = max(sums.squares - sums.total * mean, 0.0) / (sums.count - 1)
        out[0, index], out[1, index] = sums.min / unit, sums.max / unit
        out[2, index], out[3, index] = mean / unit, np.sqrt(variance) / unit
