"""Scores files: flows in, the same flows with their verdicts out, and the incidents that they make."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from ml.detection.model_adapter import COLUMNS, BatchScorer

from ml.cores import side_by_side
from ml.correlation.correlator import IncidentCorrelator
from ml.correlation.incidents import Incident
from ml.detection.rules.engine import CLAIM, Watch, strongest
from ml.detection.settings import BehaviourSettings
from ml.errors import InputError
from ml.flows.addresses import AddressBook
from ml.flows.community import with_community_ids
from ml.flows.context import COUNTS, HostContext, with_context
from ml.flows.ordering import EndOrder, RowOrder
from ml.flows.receipt import FlowStream, Receipt
from ml.flows.records import placed, to_records
from ml.flows.table import COMMON, PIECES, PLACING, dialect_of, needs_pieces
from ml.pipeline.core import Outcomes, unscored

if TYPE_CHECKING:
    from ml.flows.readers import ReadOptions

BLOCK = 65_536
_READ, _WATCHED = 0.7, 0.85
"""The progress shown when the first two of the three passes end."""


class Scoring:
    """One run over some files, or over a stream that is already open.

    Iterate it for batches of the flow table, in input order, with the context columns and `alert`, `score`, `family`
    and `pathway`. Then `receipt` and `incidents`, worst first, are ready. `slim` leaves out native, pieces and context
    columns. With `optional`, flows that neither a model nor the behaviours can judge pass as benign. A model whose
    verdicts are None only takes note of the flows, and `late` adds its `COLUMNS` just before they are written.

    A behaviour is only sure some way into an attack, and files come in any order, so flows with hosts and times wait
    in temporary files until the whole input has been seen.
    """

    def __init__(
        self,
        paths: Sequence[Path] | FlowStream,
        *,
        model: BatchScorer | None = None,
        read: ReadOptions | None = None,
        behaviours: BehaviourSettings | None = None,
        on_progress: Callable[[float], None] | None = None,
        slim: bool = False,
        optional: bool = False,
        late: Callable[[Iterator[pa.Table]], Iterator[pa.Table]] = iter,
    ) -> None:
        self._source, self._model, self._read, self._slim = paths, model, read, slim
        self._settings = behaviours or BehaviourSettings()
        self._progress = on_progress or (lambda fraction: None)
        self._needs_behaviours = model is None and not optional
        self._late = late
        self.receipt = Receipt()
        self.incidents: list[Incident] = []

    def __iter__(self) -> Iterator[pa.Table]:
        stream = self._open()
        batches = iter(stream)
        first = next(batches, None)
        if first is None:
            first = pa.schema([(column.name, column.type) for column in COMMON.values()]).empty_table()
        missing = [name for name in PLACING if name not in first.schema.names]
        if missing and self._needs_behaviours:
            raise _needs_model(f"the columns {', '.join(missing)}" if len(missing) > 1 else f"a {missing[0]} column")

        self._book = AddressBook(self._settings.home_networks)
        self._folder = IncidentCorrelator(self._book)
        judged = side_by_side(map(self._take_in, chain([first], filter(len, batches))))
        yield from (
            self._by_model(stream, _in_blocks(self._late(judged))) if missing else self._with_behaviours(stream, judged)
        )
        self.receipt = stream.receipt
        if self._model and self._model.warning:
            self.receipt.notes.append(self._model.warning)
        self.incidents = self._folder.finish()
        self._progress(1.0)

    def _open(self) -> FlowStream:
        if not isinstance(self._source, Sequence):
            return self._source
        from ml.flows.readers import read_flows

        pieces = self._model is not None and needs_pieces(self._model.dialect)
        return read_flows(self._source, self._read, pieces=pieces)

    def _take_in(self, batch: pa.Table) -> Callable[[], pa.Table]:
        batch = unscored(batch)
        return partial(self._judge, batch, self._model.take_in(batch) if self._model and batch.num_rows else None)

    def _judge(self, batch: pa.Table, judge: Callable[[], pa.Table | None] | None) -> pa.Table:
        """A batch cut down to the columns that are wanted, with the model's verdicts beside them."""
        verdicts = judge() if judge else None
        if self._slim:
            batch = batch.select([name for name in batch.schema.names if name != PIECES and not dialect_of(name)])
        else:
            batch = with_community_ids(batch)
        if verdicts is not None:
            for name in COLUMNS:
                batch = batch.append_column(name, verdicts[name])
        return batch

    def _by_model(self, stream: FlowStream, judged: Iterator[pa.Table]) -> Iterator[pa.Table]:
        row = 0
        for batch in judged:
            yield self._conclude(batch, row)
            row += batch.num_rows
            self._progress(stream.fraction_read)

    def _with_behaviours(self, stream: FlowStream, judged: Iterator[pa.Table]) -> Iterator[pa.Table]:
        with TemporaryFile() as spool:
            ordered, claims, context = EndOrder(), RowOrder(CLAIM), RowOrder(COUNTS)
            total = batches = 0
            for batch in judged:
                records = to_records(batch, total, self._book)
                ordered.add(records.compress(placed(records)))
                with pa.ipc.new_stream(spool, batch.schema) as writer:
                    writer.write_table(batch)
                total, batches = total + batch.num_rows, batches + 1
                self._progress(stream.fraction_read * _READ)
            if total and not ordered.count and self._needs_behaviours:
                raise _needs_model("any flow with both")
            self._watch(ordered, claims, None if self._slim else context)

            spool.seek(0)
            row = 0
            for batch in _in_blocks(self._late(pa.ipc.open_stream(spool).read_all() for _ in range(batches))):
                end = row + batch.num_rows
                yield self._conclude(batch, row, claims.until(end), None if self._slim else context.until(end))
                row = end
                self._progress(_WATCHED + (1 - _WATCHED) * row / max(total, 1))

    def _watch(self, ordered: EndOrder, claims: RowOrder, context: RowOrder | None) -> None:
        watch, hosts = Watch(self._settings), HostContext()
        done = 0
        for records in ordered:
            if context is not None:
                context.add(hosts.add(records))
            claims.add(watch.add(records)[1])
            done += len(records)
            self._progress(_READ + (_WATCHED - _READ) * done / ordered.count)

    def _conclude(
        self, batch: pa.Table, row: int, claims: np.ndarray | None = None, context: np.ndarray | None = None
    ) -> pa.Table:
        # Without hosts the queue is short anyway, and early flows are written before the rest have been seen.
        lost = claims is not None and bool(self._model and self._model.warning)
        outcomes = Outcomes(batch.num_rows, batch if "alert" in batch.schema.names else None, lost=lost)
        if claims is not None:
            claims = claims.take(strongest(claims))
            outcomes.blame(claims["row"] - row, claims["behaviour"], claims["score"])
        if outcomes.alerts.any():
            outcomes.file(self._folder, to_records(batch, row, self._book), self._model.groups if self._model else {})
        batch = batch.select([name for name in batch.schema.names if name not in COLUMNS])
        return outcomes.append_to(batch if context is None else with_context(batch, row, context))


def _in_blocks(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same flows in blocks of a fixed size, so that incidents do not depend on the format that they came in."""
    held, given = next(batches), False
    for batch in chain(batches, [None]):
        while held.num_rows >= BLOCK:
            yield held.slice(0, BLOCK)
            held, given = held.slice(BLOCK), True
        if batch is not None:
            held = pa.concat_tables([held, batch]) if held.num_rows else batch
    if held.num_rows or not given:
        yield held


def _needs_model(lack: str) -> InputError:
    return InputError(
        f"A model is needed to score these flows: behaviours need hosts and times, and the input lacks {lack}."
    )
