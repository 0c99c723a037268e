"""Drives the pipeline over files: flows in, and scored flows and their incidents out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ml.correlation.incidents import DetectedIncident
from ml.detection.contract import Detector
from ml.detection.model_adapter import BatchScorer
from ml.detection.settings import BehaviourSettings
from ml.detection.source_blind_spots import partial_blind_spots, sentences
from ml.detection.traffic_batch import Events
from ml.errors import InputError
from ml.events.sorting import EventSorter
from ml.flows.external_sort import EndTimeSorter
from ml.flows.receipt import EventStream, FlowStream, Receipt
from ml.flows.records import RECORD, has_hosts_and_time, mark_home
from ml.flows.table import COMMON, HOST_AND_TIME, needs_pieces
from ml.pipeline.core import Pipeline
from ml.pipeline.stored_results import StoredResults
from ml.runtime.threads import prefetch, run_in_threads

if TYPE_CHECKING:
    from ml.flows.readers import ReadOptions

BLOCK = 65_536
_READ, _DETECTED = 0.7, 0.85
"""The progress shown when the first two of the three passes end."""


class Scoring:
    """One run over some files, or over a stream that is already open.

    Iterate it for batches of the flow table, in input order, with the context columns and `alert`, `score`, `family`
    and `pathway`. Then `receipt` and `incidents`, worst first, are ready. `slim` leaves out native, pieces and context
    columns. With `optional`, flows that neither a model nor the behaviours can judge pass as benign. A model whose
    verdicts are None only takes note of the flows, and `late` adds its `COLUMNS` just before they are written.
    `on_events` is given all the events in time order, part by part, in another thread.

    A detector is only sure some way into an attack, and files come in any order, so flows with hosts and times wait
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
        extra: Sequence[Detector] = (),
        optional: bool = False,
        late: Callable[[Iterator[pa.Table]], Iterator[pa.Table]] = iter,
        on_events: Callable[[pa.Table], None] | None = None,
    ) -> None:
        self._source, self._model, self._read, self._slim = paths, model, read, slim
        self._pipeline = Pipeline(slim=slim)
        self._pipeline.configure(model, behaviours, extra)
        self._progress = on_progress or (lambda fraction: None)
        self._needs_behaviours = model is None and not optional
        self._late, self._on_events = late, on_events
        self._event_kinds: set[str] = set()
        self.receipt = Receipt()
        self.incidents: list[DetectedIncident] = []
        self.leads: list[DetectedIncident] = []
        self.blind_spots: dict[str, str] = {}
        self.partial_blind_spots: list[str] = []
        """The receipt's sentences about what the detectors could not do, or had to assume."""
        self.inferred_home, self.addresses = self._pipeline.home.networks, self._pipeline.addresses

    def __iter__(self) -> Iterator[pa.Table]:
        stream = self._open()
        batches = iter(stream)
        first = next(batches, None)
        if first is None:
            first = pa.schema([(column.name, column.type) for column in COMMON.values()]).empty_table()
        missing = [name for name in HOST_AND_TIME if name not in first.schema.names]
        if missing and self._needs_behaviours:
            raise _needs_model(f"the columns {', '.join(missing)}" if len(missing) > 1 else f"a {missing[0]} column")

        self._pipeline.coverage = stream.receipt.coverage
        with TemporaryFile() as file:
            events = EventSorter(file)
            batches = chain([first], filter(len, self._keeping_events(stream, batches, events)))
            yield from (self._by_model if missing else self._with_detectors)(stream, batches, events)
        self.receipt = stream.receipt
        if self._model and self._model.warning:
            self.receipt.notes.append(self._model.warning)
        if not missing:
            self.blind_spots = self._pipeline.blind_spots(self._event_kinds if self.receipt.packets is None else None)
            self.partial_blind_spots = partial_blind_spots(self.receipt.coverage, self.blind_spots)
            self.receipt.notes += [
                *sentences(self.blind_spots),
                *self.partial_blind_spots,
                *(f"Took {each} as a home network, since {why}." for each, why in self.inferred_home.items()),
            ]
        else:
            families = (detector.policy.family for detector in self._pipeline.detectors)
            self.blind_spots = dict.fromkeys(families, "it has no addresses or no times")
        for found in self._pipeline.correlator.finish():
            (self.leads if found.lead else self.incidents).append(found)
        self._progress(1.0)

    def _open(self) -> FlowStream:
        if not isinstance(self._source, Sequence):
            return self._source
        from ml.flows.readers import read_flows

        pieces = self._model is not None and needs_pieces(self._model.dialect)
        return read_flows(self._source, self._read, pieces=pieces, events=True)

    def _keeping_events(
        self, stream: FlowStream, batches: Iterator[pa.Table], sorter: EventSorter
    ) -> Iterator[pa.Table]:
        take_events = stream.take_events if isinstance(stream, EventStream) else None
        for batch in chain(batches, [pa.table({})]):
            if take_events and (table := take_events()).num_rows:
                sorter.add(table)
                self._event_kinds.update((events := Events(table, self._pipeline.addresses)).kinds)
                if self._pipeline.infers_home:
                    self._pipeline.home.add_events(events)
            yield batch

    def _events_until(self, sorter: EventSorter, seconds: float) -> Iterator[Events]:
        for part in sorter.until(seconds):
            if self._on_events:
                self._on_events(part.sorted())
            yield Events(part.table, self._pipeline.addresses, part.order).prepared()

    def _by_model(self, stream: FlowStream, batches: Iterator[pa.Table], events: EventSorter) -> Iterator[pa.Table]:
        scored = run_in_threads(map(self._pipeline.with_verdicts, batches))
        for block, batch in enumerate(_in_blocks(self._late(scored))):
            yield self._pipeline.conclude(batch, block * BLOCK)[0]
            self._progress(stream.fraction_read)
        if self._on_events:
            for part in events.until(np.inf):
                self._on_events(part.sorted())

    def _with_records(self, batches: Iterator[pa.Table]) -> Iterator[Callable[[], tuple[pa.Table, np.ndarray]]]:
        """For each batch, a call that scores it and makes its records."""

        def both(scored: Callable[[], pa.Table], first_row: int) -> tuple[pa.Table, np.ndarray]:
            return (table := scored()), self._pipeline.records(table, first_row)

        row = 0
        for batch in batches:
            yield partial(both, self._pipeline.with_verdicts(batch), row)
            row += batch.num_rows

    def _with_detectors(self, stream: FlowStream, given: Iterator[pa.Table], events: EventSorter) -> Iterator[pa.Table]:
        pipeline, ordered, results = self._pipeline, EndTimeSorter(), StoredResults()
        with TemporaryFile() as spool:
            total = batches = 0
            for batch, records in run_in_threads(self._with_records(given)):
                ordered.add(records.compress(has_hosts_and_time(records)))
                if pipeline.infers_home:
                    pipeline.home.add_flows(records)
                with pa.ipc.new_stream(spool, batch.schema) as writer:
                    writer.write_table(batch)
                total, batches = total + batch.num_rows, batches + 1
                self._progress(stream.fraction_read * _READ)
            if total and not ordered.count and self._needs_behaviours:
                raise _needs_model("any flow with both")
            pipeline.coverage = stream.receipt.coverage
            if pipeline.infers_home:
                pipeline.home.add_local(stream.receipt.local_addresses or ())
                pipeline.apply_home()
                pipeline.home.infer()
                pipeline.apply_home()
            self._detect(ordered, events, results)

            spool.seek(0)
            spooled = (pa.ipc.open_stream(spool).read_all() for _ in range(batches))
            for block, batch in enumerate(_in_blocks(self._late(spooled))):
                row, end = block * BLOCK, block * BLOCK + batch.num_rows
                context = None if self._slim else results.contexts.until(end)
                names = results.names(row, end) if self._event_kinds else None
                yield pipeline.conclude(batch, row, results.findings(batch, row, pipeline), context, names)[0]
                self._progress(_DETECTED + (1 - _DETECTED) * end / max(total, 1))

    def _detect(self, ordered: EndTimeSorter, sorter: EventSorter, results: StoredResults) -> None:
        done, now = 0, -np.inf
        for flows, events, last in prefetch(self._in_time_order(ordered, sorter)):
            now, done = max([now, *(flows["end"][-1:] if len(flows) else events.seconds[-1:])]), done + len(flows)
            results.add(flows, self._pipeline.detect(flows, events, now, last=last))
            self._progress(_READ + (_DETECTED - _READ) * done / max(ordered.count, 1))

    def _in_time_order(self, ordered: EndTimeSorter, sorter: EventSorter) -> Iterator[tuple[np.ndarray, Events, bool]]:
        """Flows and events in parts, and whether each part is the last."""
        none, done = np.empty(0, RECORD), 0
        for flows in filter(len, ordered) if ordered.count else [none]:
            done += len(flows)
            if self.inferred_home:
                mark_home(flows := flows.copy(), self._pipeline.addresses)
            is_last = done == ordered.count
            parts = chain(self._events_until(sorter, np.inf if is_last else flows["end"][-1] + 1), [None])
            # The flows go with the last part of the events up to them.
            for events, following in pairwise(parts):
                assert events is not None
                yield flows if following is None else none, events, is_last and following is None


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
