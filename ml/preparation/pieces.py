"""Scoring by piece. A capture read for a CICIDS2017 model has each flow cut into that dataset's shorter rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.host_context import CONTEXT
from ml.flows.table import PIECES


def scored_rows(batch: pa.Table) -> tuple[pa.Table, np.ndarray | None]:
    """The batch's pieces and the flow that each belongs to, or else the batch itself and None."""
    if PIECES not in batch.column_names:
        return batch, None
    lists = batch[PIECES].combine_chunks()
    pieces, parents = pa.Table.from_struct_array(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
    for name in CONTEXT:
        if name in batch.column_names:
            pieces = pieces.append_column(name, batch[name].take(parents))
    return pieces, parents


def worst_pieces(scores: np.ndarray, parents: np.ndarray, flows: int) -> np.ndarray:
    """Each flow's highest-scoring piece; one past the last piece for a flow that has none."""
    order = np.argsort(scores, kind="stable")
    worst = np.full(flows, len(scores))
    # Where an index repeats, NumPy keeps the last value assigned.
    worst[parents[order]] = order
    return worst
