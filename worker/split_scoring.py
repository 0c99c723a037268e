"""The model's part of a large scoring job, split into ranges of rows.

Every process reads the flows in the same batches, and a batch belongs to the range in which it starts, so the result is
that of one worker. Behaviours and incidents need all flows in order, so they stay with the job's own process.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from ml.detection.model_adapter import COLUMNS
from ml.flows.readers import read_flows
from ml.flows.table import needs_pieces
from ml.models.model import TrainedModel
from ml.models.scorer import file_scorer
from ml.pipeline.core import unscored
from ml.runtime.threads import run_in_threads
from worker.attempt import Attempt, with_db_retry
from worker.pieces import add_pieces, gather


class RangeScorer:
    """Scores ranges such as "0-50000". It reads on from the last one, and starts again for an earlier one."""

    def __init__(self, model: TrainedModel, paths: Sequence[Path]) -> None:
        self._model, self._paths, self._stop = model, paths, math.inf

    def score(self, rows: str) -> bytes:
        """The verdicts, as one Arrow stream for each batch."""
        start, stop = map(float, rows.split("-"))
        if start < self._stop:
            stream = read_flows(self._paths, pieces=needs_pieces(self._model.dialect))
            self._batches, self._row = filter(len, map(unscored, stream)), 0
            self._scorer = file_scorer(self._model, self._paths)
            self._scorer.out_of_distribution = None
        self._stop, sink = stop, pa.BufferOutputStream()
        for verdicts in run_in_threads(self._calls(start)):
            with pa.ipc.new_stream(sink, verdicts.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
                writer.write_table(verdicts)
        return sink.getvalue().to_pybytes()

    def _calls(self, start: float) -> Iterator[Callable[[], pa.Table]]:
        while self._row < self._stop and (batch := next(self._batches, None)):
            if self._row >= start:
                yield self._scorer.take_in(batch)
            elif self._model.windowed or self._model.contextual:
                self._scorer.take_in(batch)
            self._row += batch.num_rows


class SplitScorer:
    """A model as `Scoring` needs it. Its verdicts are added only in the last pass, so other workers start ahead."""

    with_habits = None

    def __init__(self, model: TrainedModel, paths: Sequence[Path], attempt: Attempt, starts: range) -> None:
        self.dialect, self.groups, self.elsewhere = model.dialect, model.groups, 0
        self._observer, self._own = file_scorer(model, paths), RangeScorer(model, paths)
        self._names = [f"{start}-{stop}" for start, stop in pairwise([*starts, math.inf])]
        with_db_retry(lambda: add_pieces(attempt, self._names))
        self._pieces = gather(attempt, self._names)

    @property
    def warning(self) -> str | None:
        return self._observer.warning

    def take_in(self, batch: pa.Table) -> Callable[[], None]:
        """Only find out whether the flows are unlike those that the model was trained on."""
        if self._observer.out_of_distribution:
            self._observer.take_in(batch)
        return lambda: None

    def add_verdicts(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for batch, verdicts in zip(filter(len, batches), self._verdicts(), strict=True):
            for name in COLUMNS:
                batch = batch.append_column(name, verdicts[name])
            yield batch

    def _verdicts(self) -> Iterator[pa.Table]:
        ready: dict[str, bytes] = {}
        for wanted in self._names:
            while wanted not in ready:
                name, outcome = next(self._pieces)
                ready[name] = self._own.score(name) if outcome is None else outcome
                self.elsewhere += outcome is not None
            source = pa.BufferReader(ready.pop(wanted))
            while source.tell() < source.size():
                yield pa.ipc.open_stream(source).read_all()
