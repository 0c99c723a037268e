"""Explains one flow of some files, for a command or a notebook."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml.errors import InputError
from ml.flows.readers import ReadOptions, names_of

if TYPE_CHECKING:
    from ml.explain.flow import Method
    from ml.models.model import TrainedModel


def explain_row(
    model: "TrainedModel",
    paths: Sequence[Path],
    read: ReadOptions,
    row: int,
    method: "Method",
    *,
    pathway: str | None = None,
    seed: int = 0,
    capture_order: bool = False,
) -> dict[str, Any]:
    """What `ml.explain.flow.explain` gives for the flow at a position in the files, with its `reason`."""
    from ml.explain import flow
    from ml.explain.explained_flow import earlier_flows
    from ml.explain.reason import reason_for
    from ml.flows.table import needs_pieces
    from ml.pipeline.named_flows import read_with_names

    opened = partial(read_with_names, paths, read, names=model.reads_names, pieces=needs_pieces(model.dialect))
    stream, passed = opened(), 0
    for batch in map(model.scorer(opened).in_context, stream):
        if passed <= row < passed + batch.num_rows:
            break
        passed += batch.num_rows
    else:
        raise InputError(f"There is no row {row}: {names_of(paths)} has {passed:,} flows, and the first is row 0.")
    chosen = batch.slice(row - passed, 1)
    earlier = earlier_flows(
        model, chosen, row, lambda: map(model.scorer(opened).in_context, opened()), capture_order=capture_order
    )
    spellings = stream.receipt.spellings
    explanation = flow.explain(model, chosen, method, spellings, earlier, pathway=pathway, seed=seed)
    reason = reason_for(model, flow.require_explained_flow(model, chosen, earlier), spellings).worded(
        explanation["family"]
    )
    return explanation | {"reason": reason.sentence}
