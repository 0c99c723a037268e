"""Drives the pipeline over files: flows in, and scored flows and their incidents out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ml.correlation.incidents import Incident
from ml.detection.contract import Finding, Traffic
from ml.detection.model_adapter import BatchScorer
from ml.detection.settings import BehaviourSettings
from ml.errors import InputError
from ml.flows.external_sort import EndTimeSorter, RowSorter
from ml.flows.host_context import COUNTS
from ml.flows.receipt import FlowStream, Receipt
from ml.flows.records import has_hosts_and_time
from ml.flows.table import COMMON, HOST_AND_TIME, needs_pieces
from ml.pipeline.core import Pipeline
from ml.runtime.threads import run_in_threads

if TYPE_CHECKING:
    from ml.flows.readers import ReadOptions

BLOCK = 65_536
_READ, _DETECTED = 0.7, 0.85
"""The progress shown when the first two of the three passes end."""
_FOUND = np.dtype([("row", "i8"), ("score", "f4"), ("finding", "i4")])


class Scoring:
    """One run over some files, or over a stream that is already open.

    Iterate it for batches of the flow table, in input order, with the context columns and `alert`, `score`, `family`
    and `pathway`. Then `receipt` and `incidents`, worst first, are ready. `slim` leaves out native, pieces and context
    columns. With `optional`, flows that neither a model nor the behaviours can judge pass as benign. A model whose
    verdicts are None only takes note of the flows, and `late` adds its `COLUMNS` just before they are written.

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
        optional: bool = False,
        late: Callable[[Iterator[pa.Table]], Iterator[pa.Table]] = iter,
    ) -> None:
        self._source, self._model, self._read, self._slim = paths, model, read, slim
        self._settings = behaviours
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
        missing = [name for name in HOST_AND_TIME if name not in first.schema.names]
        if missing and self._needs_behaviours:
            raise _needs_model(f"the columns {', '.join(missing)}" if len(missing) > 1 else f"a {missing[0]} column")

        self._pipeline = Pipeline(self._model, self._settings, slim=self._slim)
        scored = run_in_threads(map(self._pipeline.with_verdicts, chain([first], filter(len, batches))))
        yield from self._by_model(stream, scored) if missing else self._with_detectors(stream, scored)
        self.receipt = stream.receipt
        if self._model and self._model.warning:
            self.receipt.notes.append(self._model.warning)
        self.incidents = self._pipeline.correlator.finish()
        self._progress(1.0)

    def _open(self) -> FlowStream:
        if not isinstance(self._source, Sequence):
            return self._source
        from ml.flows.readers import read_flows

        pieces = self._model is not None and needs_pieces(self._model.dialect)
        return read_flows(self._source, self._read, pieces=pieces)

    def _by_model(self, stream: FlowStream, scored: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for block, batch in enumerate(_in_blocks(self._late(scored))):
            yield self._pipeline.conclude(batch, block * BLOCK, None, None)[0]
            self._progress(stream.fraction_read)

    def _with_detectors(self, stream: FlowStream, scored: Iterator[pa.Table]) -> Iterator[pa.Table]:
        with TemporaryFile() as spool:
            ordered, findings, contexts = EndTimeSorter(), _StoredFindings(), RowSorter(COUNTS)
            total = batches = done = 0
            for batch in scored:
                records = self._pipeline.records(batch, total)
                ordered.add(records.compress(has_hosts_and_time(records)))
                with pa.ipc.new_stream(spool, batch.schema) as writer:
                    writer.write_table(batch)
                total, batches = total + batch.num_rows, batches + 1
                self._progress(stream.fraction_read * _READ)
            if total and not ordered.count and self._needs_behaviours:
                raise _needs_model("any flow with both")

            for records in filter(len, ordered):
                found, context = self._pipeline.detect(Traffic(records, records["end"][-1]))
                findings.add(found)
                if context is not None:
                    contexts.add(context)
                done += len(records)
                self._progress(_READ + (_DETECTED - _READ) * done / ordered.count)

            spool.seek(0)
            spooled = (pa.ipc.open_stream(spool).read_all() for _ in range(batches))
            for block, batch in enumerate(_in_blocks(self._late(spooled))):
                row, end = block * BLOCK, block * BLOCK + batch.num_rows
                found, context = findings.of(batch, row, self._pipeline), None if self._slim else contexts.until(end)
                yield self._pipeline.conclude(batch, row, found, context)[0]
                self._progress(_DETECTED + (1 - _DETECTED) * end / max(total, 1))


class _StoredFindings:
    """Findings that wait for their flows' batch. Their rows and scores are on disk."""

    def __init__(self) -> None:
        self._rows = RowSorter(_FOUND)
        self._emptied: list[Finding] = []

    def add(self, findings: list[Finding]) -> None:
        for finding in findings:
            rows = np.empty(len(finding), _FOUND)
            rows["row"], rows["score"], rows["finding"] = finding.flows["row"], finding.scores, len(self._emptied)
            self._rows.add(rows)
            self._emptied.append(finding.take(np.empty(0, int)))

    def of(self, batch: pa.Table, first_row: int, pipeline: Pipeline) -> list[Finding]:
        """Those on the next batch."""
        rows = self._rows.until(first_row + batch.num_rows)
        if not len(rows):
            return []
        records, findings = pipeline.records(batch, first_row), []
        rows = rows.take(np.argsort(rows["finding"], kind="stable"))
        for own in np.split(rows, np.flatnonzero(np.diff(rows["finding"])) + 1):
            emptied = self._emptied[own["finding"][0]]
            found = emptied.detector.finding(records.take(own["row"] - first_row), own["score"])
            findings.append(replace(emptied, flows=found.flows, scores=found.scores, pathways=found.pathways))
        return findings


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
