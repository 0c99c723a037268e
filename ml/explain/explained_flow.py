"""The flow to be explained, as the model scored it: its highest-scoring piece if it has pieces, and its window."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ml.models.model import FlowScores, TrainedModel
from ml.models.scorer import FlowSource
from ml.preparation.pieces import scored_rows
from ml.preparation.windows import LENGTH, FlowWindows, hosts_and_ends


@dataclass
class ExplainedFlow:
    shown: dict[str, Any]
    """The model's columns, as the source gave them."""
    values: np.ndarray
    windows: FlowWindows | None
    assessment: FlowScores
    piece: int
    """Which of the flow's pieces it is; 0 for a whole flow."""

    @property
    def pathway(self) -> int:
        """The position of the pathway that scored it highest, which is the one that explanations are of."""
        return int(self.assessment.scores.argmax())

    def variations(self, model: TrainedModel, values: np.ndarray) -> FlowScores:
        """The model's assessment of other values with this flow's window."""
        return model.assess(values, self.windows and self.windows.take(np.zeros(len(values), dtype=int)))


def explained_flow_of(model: TrainedModel, flow: pa.Table, earlier: pa.Table | None = None) -> ExplainedFlow | None:
    """None if the model's capture profile drops the flow. `earlier` is what `earlier_flows` returns."""
    rows, _ = scored_rows(flow)
    if not rows.num_rows:
        return None
    batch = flow if earlier is None else pa.concat_tables([earlier.select(flow.column_names), flow])
    values, windows, _ = model.scorer(capture_order=True).read(batch)
    own = np.arange(len(values) - rows.num_rows, len(values))
    worst = 0
    if len(own) > 1:
        worst = int(model.assess(values[own], windows and windows.take(own)).scores.max(axis=1).argmax())
    values, windows = values[own[[worst]]], windows and windows.take(own[[worst]])
    windows = windows if windows and windows.depths[0] else None
    shown = model.inputs_of(rows.slice(worst, 1)).to_pylist()[0]
    return ExplainedFlow(shown, values, windows, model.assess(values, windows, every_family=True), worst)


def earlier_flows(
    model: TrainedModel, flow: pa.Table, row: int, whole: FlowSource, *, capture_order: bool = False
) -> pa.Table | None:
    """The other flows in the window of `flow`, which is row `row` of `whole`. None for a flow that is read alone.

    `whole` is called only if the model needs it. It may give just the flows of this source host, with `row` among them.
    """
    (place,) = hosts_and_ends(flow, row if capture_order else None)
    if not model.windowed or np.isnan(place["end"]):
        return None
    found, ends, first = flow.slice(0, 0), np.empty(0), 0
    for batch in whole():
        places, rows = hosts_and_ends(batch, first), first + np.arange(batch.num_rows)
        first += batch.num_rows
        before = (places["end"] < place["end"]) | (places["end"] == place["end"]) & (rows < row)
        before &= places["host"] == place["host"]
        if (parents := scored_rows(batch)[1]) is not None:
            before &= np.isin(np.arange(batch.num_rows), parents)
        ends = np.concatenate([ends, places["end"][before]])
        latest = np.argsort(ends, kind="stable")[1 - LENGTH :]
        found, ends = (
            pa.concat_tables([found, batch.select(flow.column_names).filter(before)]).take(latest),
            ends[latest],
        )
    return found
