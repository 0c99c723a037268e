"""Fans the model's part of a scoring job out over workers, batch by batch.

Every process reads all the flows in the same batches, and the model judges a batch alike wherever it runs. Behaviours
and incidents need all flows in order, so they stay with the job's own process, and the result is that of one worker.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from ml.flows.receipt import FlowStream, Receipt
from ml.outcomes import unscored
from ml.streaming import Scorer
from worker.pieces import Pieces

MOST_AHEAD = 12
"""How many batches may wait in memory behind one that a helper has not finished."""
POLL_SECONDS = 0.05


@dataclass
class _Waiting:
    name: str
    batch: pa.Table
    judge: Callable[[], pa.Table]
    warning: str | None
    verdicts: pa.Table | None = None


class Fanned:
    """Both the stream and the model of a `Scoring`. It yields a batch once someone has judged it."""

    def __init__(self, stream: FlowStream, scorer: Scorer, pieces: Pieces) -> None:
        self.dialect, self.groups, self.warning = scorer.dialect, scorer.groups, scorer.warning
        self._stream, self._scorer, self._pieces = stream, scorer, pieces
        self._waiting: deque[_Waiting] = deque()
        self._judged: deque[_Waiting] = deque()

    @property
    def receipt(self) -> Receipt:
        return self._stream.receipt

    @property
    def fraction_read(self) -> float:
        return self._stream.fraction_read

    def __iter__(self) -> Iterator[pa.Table]:
        for name, batch in _named(self._stream):
            self._waiting.append(_Waiting(name, batch, self._scorer.take_in(batch), self._scorer.warning))
            if self._pieces.claim(name):
                self._waiting[-1].verdicts = self._waiting[-1].judge()
            yield from self._release(MOST_AHEAD)
        self._pieces.invite(False)
        yield from self._release(0)

    def score(self, batch: pa.Table) -> pa.Table:
        judged = self._judged.popleft()
        self.warning = judged.warning
        return judged.verdicts

    def _release(self, most_left: int) -> Iterator[pa.Table]:
        """The batches that are ready, in order, and those that must be waited for to leave at most `most_left`."""
        while self._waiting:
            first = self._waiting[0]
            if first.verdicts is not None:
                self._judged.append(self._waiting.popleft())
                yield first.batch
            elif outcome := self._pieces.collect(first.name):
                first.verdicts = pa.ipc.open_stream(outcome).read_all()
            elif self._pieces.claim(first.name):
                first.verdicts = first.judge()
            elif len(self._waiting) > most_left:
                time.sleep(POLL_SECONDS)
            else:
                return


def help_score(stream: FlowStream, scorer: Scorer, pieces: Pieces, *, windowed: bool) -> None:
    # Only the job's own process says whether the model is out of its depth.
    scorer.depth = None
    for name, batch in _named(stream):
        if pieces.claim(name):
            pieces.deliver(name, _packed(scorer.score(batch)))
        elif windowed:
            scorer.take_in(batch)
    pieces.invite(False)


def _named(stream: FlowStream) -> Iterator[tuple[str, pa.Table]]:
    """Batches are named by their rows, so a process that cut them otherwise could not be taken for a helper."""
    row = 0
    for batch in filter(len, stream):
        yield f"{row}+{batch.num_rows}", unscored(batch)
        row += batch.num_rows


def _packed(verdicts: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, verdicts.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(verdicts)
    return sink.getvalue().to_pybytes()
