"""Which flows are independent evidence that something is normal, and which only repeat each other.

Each function takes `host_observations`, and gives the flows of one group the same number, counting from 0.
"""

import numpy as np

from ml.detection.event_tracking import DAY
from ml.flows.hash_keys import key_of
from ml.preparation.host_baseline import HOUR, SESSIONS


def conversations(seen: np.ndarray) -> np.ndarray:
    """The flows from one client to one service of one server."""
    return _numbered(seen["host"], seen["server"], seen["port"])


def bursts(seen: np.ndarray) -> np.ndarray:
    """The flows of one conversation in one span."""
    seconds, span = _seconds_and_span(seen)
    return _numbered(conversations(seen), seconds // span)


def witnesses(seen: np.ndarray, common: np.ndarray) -> np.ndarray:
    """The flows from one client to one server in one period.

    A bot calls out all day, so for an outside server the period is a day. For the site's own servers, and for flows
    that are too `common` to doubt, it is a span of at most an hour.
    """
    seconds, span = _seconds_and_span(seen)
    periods = np.where(seen["inside"] | seen["to_many"] | common, min(span, HOUR), DAY)
    return _numbered(seen["host"], seen["server"], periods == DAY, seconds // periods)


def _seconds_and_span(seen: np.ndarray) -> tuple[np.ndarray, float]:
    """Each flow's time since the start, or 0 if unknown, and the length of one of `SESSIONS` equal spans."""
    times = seen["time"]
    if not np.isfinite(times).any() or np.nanmin(times) == np.nanmax(times):
        # With no time to go by, flows that lie far apart in the input count as independent.
        return np.arange(len(times), dtype=float), len(times) / SESSIONS
    first, last = np.nanquantile(times, [0.005, 0.995])
    return np.nan_to_num(times - first).clip(min=0), max((last - first) / SESSIONS, 1.0)


def _numbered(*columns: np.ndarray) -> np.ndarray:
    return np.unique(key_of(*columns), return_inverse=True)[1]
