"""Fans the model's part of a scoring job out over workers, batch by batch.

Every process reads all the flows in the same batches, and the model judges a batch alike wherever it runs. Behaviours
and incidents need all flows in order, so they stay with the job's own process, and the result is that of one worker.
That process asks for verdicts only in its last pass, so that helpers work through its earlier ones.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

import pyarrow as pa

from ml.flows.readers import read_flows
from ml.flows.table import needs_pieces
from ml.models.model import TrainedModel
from ml.models.scorer import file_scorer
from ml.outcomes import COLUMNS, unscored
from ml.runtime.threads import run_in_threads
from worker.pieces import Pieces

MOST_AHEAD = 12
"""How many batches may wait in memory behind one that a helper has not finished."""
POLL_SECONDS = 0.05


@dataclass
class _Waiting:
    name: str
    batch: pa.Table
    judge: Callable[[], pa.Table]
    verdicts: pa.Table | None


class Fanned:
    """A model as `Scoring` needs it, whose verdicts come through `judged`."""

    def __init__(self, model: TrainedModel, paths: Sequence[Path], pieces: Pieces) -> None:
        self.dialect, self.groups = model.dialect, model.groups
        self._model, self._paths, self._pieces = model, paths, pieces
        self._observer, self._scorer = file_scorer(model, paths), file_scorer(model, paths)
        self._scorer.out_of_distribution = None

    @property
    def warning(self) -> str | None:
        return self._observer.warning

    def take_in(self, batch: pa.Table) -> Callable[[], None]:
        """Only find out whether the model is out of its depth."""
        if self._observer.out_of_distribution:
            self._observer.take_in(batch)
        return lambda: None

    def judged(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Each batch with its verdicts. While a helper is at one, later ones are judged here."""
        waiting: deque[_Waiting] = deque()
        for piece in run_in_threads(starmap(self._take_on, _named(batches))):
            waiting.append(piece)
            yield from self._release(waiting, MOST_AHEAD)
        self._pieces.invite(False)
        yield from self._release(waiting, 0)

    def _take_on(self, name: str, batch: pa.Table) -> Callable[[], _Waiting]:
        judge, claimed = self._scorer.take_in(batch), self._pieces.claim(name)
        return lambda: _Waiting(name, batch, judge, judge() if claimed else None)

    def assist(self) -> None:
        for name, batch in _named(map(unscored, read_flows(self._paths, pieces=needs_pieces(self.dialect)))):
            if self._pieces.claim(name):
                self._pieces.deliver(name, _packed(self._scorer.score(batch)))
            elif self._model.windowed or self._model.contextual:
                self._scorer.take_in(batch)
        self._pieces.invite(False)

    def _release(self, waiting: deque[_Waiting], most_left: int) -> Iterator[pa.Table]:
        """The batches that are ready, in order, and those that must be waited for to leave at most `most_left`."""
        while waiting:
            first = waiting[0]
            if first.verdicts is not None:
                batch = waiting.popleft().batch
                for name in COLUMNS:
                    batch = batch.append_column(name, first.verdicts[name])
                yield batch
            elif outcome := self._pieces.collect(first.name):
                first.verdicts = pa.ipc.open_stream(outcome).read_all()
            elif self._pieces.claim(first.name):
                first.verdicts = first.judge()
            elif len(waiting) > most_left:
                time.sleep(POLL_SECONDS)
            else:
                return


def _named(batches: Iterable[pa.Table]) -> Iterator[tuple[str, pa.Table]]:
    """Batches are named by their rows, so a process that cut them otherwise could not be taken for a helper."""
    row = 0
    for batch in filter(len, batches):
        yield f"{row}+{batch.num_rows}", batch
        row += batch.num_rows


def _packed(verdicts: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, verdicts.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(verdicts)
    return sink.getvalue().to_pybytes()
