"""Attaches its pieces to each standard flow. A piece is a row that the CICIDS2017 profile would make of the flow."""

import numpy as np
import pyarrow as pa

from ml.flows.capture.meter.cicids2017_profile import native_columns
from ml.flows.capture.records import CHECKPOINT, FLOW
from ml.flows.records import join


class PieceCollector:
    """Keeps finished pieces until their flow ends."""

    def __init__(self) -> None:
        self._kept = np.zeros(0, FLOW)

    def column(self, flows: np.ndarray, new: np.ndarray) -> pa.Array:
        """For each row, the pieces that its flow had finished by then, followed by the one still open."""
        # `take` and `compress` copy whole records, where an index would copy them field by field.
        finished = join([self._kept, new.compress(new["row"] < 0)])
        finished = finished.take(np.argsort(finished["serial"], kind="stable"))
        starts, stops = (np.searchsorted(finished["serial"], flows["serial"], side) for side in ("left", "right"))
        # A checkpoint must not show the pieces that finished after it.
        counts = np.minimum(stops - starts, flows["pieces"])
        owners = np.repeat(np.arange(len(flows)), counts)
        chosen = np.arange(len(owners)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        still_open = new.compress(new["row"] >= 0)
        owners = np.concatenate([owners, still_open["row"]])
        columns = native_columns(join([finished.take(chosen), still_open]).take(np.argsort(owners, kind="stable")))

        self._kept = finished.compress(~np.isin(finished["serial"], flows["serial"][flows["reason"] != CHECKPOINT]))
        offsets = np.append(0, np.cumsum(np.bincount(owners, minlength=len(flows)))).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(list(columns.values()), list(columns)))
