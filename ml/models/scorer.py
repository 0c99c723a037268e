"""Scores a stream of batches with a model, and keeps the windows and host context that span batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ml.flows.readers import ReadOptions, read_flows
from ml.flows.table import BENIGN, PIECES, needs_pieces
from ml.models.out_of_distribution import OutOfDistribution
from ml.preparation.context_features import ContextFeatures
from ml.preparation.encoding import to_inputs
from ml.preparation.file_windows import FileWindows
from ml.preparation.pieces import scored_rows, worst_pieces
from ml.preparation.windows import HOST_END, LENGTH, FlowWindows, Timeline, hosts_and_ends

if TYPE_CHECKING:
    from ml.models.model import TrainedModel

MAX_REMEMBERED = 50_000
FlowSource = Callable[[], Iterable[pa.Table]]
"""Opens all the flows of a run, in the order that they are scored."""


class ModelScorer:
    """Scores the batches of one file or one sensor, in order.

    If `whole` is given, it is read first and windows are exact in any order of flows. Otherwise a flow's window is
    drawn from its own batch and from each host's latest flows, `MAX_REMEMBERED` in all.
    """

    def __init__(self, model: "TrainedModel", whole: FlowSource | None = None, capture_order: bool = False) -> None:
        self.dialect, self.groups = model.dialect, model.groups
        self.with_habits = model.with_habits if model.reads_names else None
        self._model, self._whole, self._capture_order = model, whole, capture_order
        self._places = np.empty(0, HOST_END)
        self._pool = np.empty((0, len(model.columns)), np.float32)
        self._windows: FileWindows | None = None
        self._flows = 0
        self._context = ContextFeatures(whole) if model.contextual else None
        # A site baseline reports unfamiliar flows as alerts, so it needs no separate warning.
        self.out_of_distribution = (
            OutOfDistribution(model.distribution) if model.distribution and len(model.manifest.classes) > 1 else None
        )

    def score(self, batch: pa.Table) -> pa.Table:
        """The columns `alert`, `score`, `family` and `pathway`. A flow cut into pieces takes its worst piece's."""
        return self.take_in(batch)()

    def take_in(self, batch: pa.Table) -> Callable[[], pa.Table]:
        """Take in the next batch, and return a function that scores it, which may run later or elsewhere."""
        batch = self.in_context(batch)
        if self.out_of_distribution:
            sample, _ = scored_rows(batch.take(self.out_of_distribution.sample(batch)))
            self.out_of_distribution.observe(to_inputs(self._model.manifest.features, self._model.values(sample)))
        if self._model.windowed:
            return partial(self._decide, *self.read(batch), batch.num_rows)
        return lambda: self._decide(*self.read(batch), batch.num_rows)

    def _decide(
        self, values: np.ndarray, windows: FlowWindows | None, parents: np.ndarray | None, flows: int
    ) -> pa.Table:
        decisions = self._model.assess(values, windows).decisions()
        if parents is None:
            return decisions
        unscored = pa.Table.from_pylist([{"alert": False, "score": 0.0, "family": BENIGN}], decisions.schema)
        worst = worst_pieces(decisions["score"].to_numpy(), parents, flows)
        return pa.concat_tables([decisions, unscored]).take(worst)

    @property
    def warning(self) -> str | None:
        """A warning for the analyst, if too many of the flows so far are out of distribution."""
        return self.out_of_distribution.warning if self.out_of_distribution else None

    def in_context(self, batch: pa.Table) -> pa.Table:
        """The next batch with its host context, if the model reads that. It can be scored later, whole or in part."""
        if PIECES in batch.column_names and self.dialect in (None, "flowglass"):
            # A sensor cuts pieces whatever its model, and they would be read in place of the flows.
            batch = batch.drop_columns(PIECES)
        return self._context.added_to(batch) if self._context else batch

    def read(self, batch: pa.Table) -> tuple[np.ndarray, FlowWindows | None, np.ndarray | None]:
        """The next batch's values and windows, and the flow that each row is a piece of, if it has pieces."""
        rows, parents = scored_rows(self.in_context(batch))
        values = self._model.values(rows)
        if not (self._model.windowed and self._ordered(batch)):
            return values, None, parents
        if self._whole is None:
            windows = self._remember(values, self._placed(batch, parents))
        else:
            self._windows = self._windows or FileWindows(self._model.manifest.features, self._read_whole(self._whole))
            windows = self._windows.following(len(values))
        return values, windows, parents

    def _ordered(self, batch: pa.Table) -> bool:
        return self._capture_order or "time" in batch.column_names

    def _placed(self, batch: pa.Table, parents: np.ndarray | None) -> np.ndarray:
        places = hosts_and_ends(batch, self._flows)
        self._flows += batch.num_rows
        return places if parents is None else places[parents]

    def _read_whole(self, whole: FlowSource) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in map(ModelScorer(self._model, whole).in_context, whole()):
            rows, parents = scored_rows(batch)
            yield self._placed(batch, parents), self._model.values(rows)

    def _remember(self, values: np.ndarray, places: np.ndarray) -> FlowWindows:
        known = len(self._places)
        pool, places = np.concatenate([self._pool, values]), np.concatenate([self._places, places])
        timeline = Timeline(places)
        earlier = timeline.earlier(np.arange(known, len(places)))
        # Keep only each host's latest `LENGTH - 1` flows.
        needed = ~np.isnan(places["end"])
        order = timeline.order[needed[timeline.order]]
        hosts = places["host"][order]
        needed[order[: 1 - LENGTH][hosts[: 1 - LENGTH] == hosts[LENGTH - 1 :]]] = False
        kept = np.flatnonzero(needed)[-MAX_REMEMBERED:]
        self._pool, self._places = pool[kept], places[kept]
        return FlowWindows(self._model.manifest.features, pool, earlier)


def file_scorer(
    model: "TrainedModel", paths: Sequence[Path], read: ReadOptions | None = None, *, capture_order: bool = False
) -> ModelScorer:
    """A scorer for some files, which it reads beforehand if the model needs windows or host context."""
    pieces = needs_pieces(model.dialect)
    return ModelScorer(model, lambda: read_flows(paths, read, pieces=pieces), capture_order)
