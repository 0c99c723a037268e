"""How clients deliver their requests, which is what tells a flood from a slow attack once the server has stalled."""

import numpy as np

from ml.detection.rules.windows import Windows, alike, median
from ml.flows.records import FlowFlag

_DRIP = 45
"""Bytes per packet, averaged over all that the client sent. A request sent whole makes it higher."""
ERROR_PAGE = 3000


def ignored(windows: Windows) -> np.ndarray:
    """The server took the connections but sent nothing on them."""
    return (windows["flags"] & (FlowFlag.UNSERVED | FlowFlag.SILENT) == FlowFlag.UNSERVED).mean(axis=1) >= 0.6


def dripped(windows: Windows) -> np.ndarray:
    """A few bytes at a time over seconds, for no more than an error page."""
    sent = windows["src_bytes"]
    drips = (sent > 0) & (sent < _DRIP * windows["src_packets"]) & (windows["dst_bytes"] <= ERROR_PAGE)
    return (drips.mean(axis=1) >= 0.6) & (median(windows.durations) >= 3)


def whole_and_varied(windows: Windows) -> np.ndarray:
    """Complete requests, varied to get past caches. Slow attacks all begin with the same bytes, perhaps resent."""
    sent = windows["src_bytes"]
    weighty = ((sent >= _DRIP * windows["src_packets"]).mean(axis=1) >= 0.7) & (median(sent) >= 200)
    return (
        weighty
        & (alike(sent, 0.02, 4) < 0.5)
        & (alike(sent, 0) < 0.2)
        & (windows.distinct("src_bytes") >= min(windows.size / 4, 30))
    )
