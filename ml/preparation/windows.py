"""Windows: each flow with the flows of its source host that ended just before it.

Flows are ordered by their end, since that is when a sensor learns of them. A flow without a time is alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from ml.preparation.encoding import EncodedFeature, to_inputs

LENGTH = 20
ABSENT = -1
HOST_END = np.dtype([("host", "u8"), ("end", "f8")])


def hosts_and_ends(batch: pa.Table, first_row: int | None = None) -> np.ndarray:
    """Each flow's `HOST_END`. Given `first_row`, a batch without times is taken to be in capture order."""
    places = np.zeros(batch.num_rows, HOST_END)
    if "time" in batch.column_names:
        places["end"] = batch["time"].cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 1e6
        if "duration" in batch.column_names:
            places["end"] += np.nan_to_num(batch["duration"].to_numpy()).clip(min=0)
    else:
        places["end"] = np.nan if first_row is None else first_row + np.arange(batch.num_rows)
    if "src_ip" in batch.column_names:
        places["host"] = pd.util.hash_array(batch["src_ip"].cast(pa.string()).fill_null("").to_numpy())
    return places


class Timeline:
    """Flows sorted by source host, then by end time. Ties keep the order given."""

    def __init__(self, places: np.ndarray) -> None:
        self.order = np.lexsort((places["end"], places["host"]))
        self._ranks = np.argsort(self.order)
        hosts, ranks = places["host"][self.order], np.arange(len(places))
        begins = (hosts != np.roll(hosts, 1)) | np.isnan(places["end"][self.order])
        self._firsts = np.maximum.accumulate(np.where(begins, ranks, 0))

    def earlier(self, rows: np.ndarray) -> np.ndarray:
        """For each row, the positions of the flows before it, oldest first, padded on the left with `ABSENT`."""
        ranks = self._ranks[rows, None]
        wanted = ranks - np.arange(LENGTH - 1, 0, -1)
        return np.where(wanted >= self._firsts[ranks], self.order[wanted.clip(min=0)], ABSENT).astype(np.int32)


@dataclass
class FlowWindows:
    """The earlier flows in the window of each of some flows."""

    features: Sequence[EncodedFeature]
    pool: np.ndarray
    """The values of the earlier flows."""
    earlier: np.ndarray
    """Shape (flows, LENGTH - 1): positions in the pool, as `Timeline.earlier` gives them."""

    @cached_property
    def depths(self) -> np.ndarray:
        """How many earlier flows each window holds."""
        return (self.earlier != ABSENT).sum(axis=1)

    def take(self, rows: np.ndarray | slice) -> "FlowWindows":
        return FlowWindows(self.features, self.pool, self.earlier[rows])

    def stacked(self, inputs: np.ndarray) -> np.ndarray:
        """The flows' inputs after those of their earlier flows: shape (flows, LENGTH, width), NaN where absent."""
        stack = np.full((len(inputs), LENGTH, inputs.shape[1]), np.nan, dtype=np.float32)
        present = self.earlier != ABSENT
        used, positions = np.unique(self.earlier[present], return_inverse=True)
        stack[:, :-1][present] = to_inputs(self.features, self.pool[used])[positions]
        stack[:, -1] = inputs
        return stack


def windows_within(features: Sequence[EncodedFeature], values: np.ndarray, places: np.ndarray) -> FlowWindows | None:
    """Windows made of these flows and no others, or None if they have no times."""
    if np.isnan(places["end"]).all():
        return None
    return FlowWindows(features, values, Timeline(places).earlier(np.arange(len(places))))
