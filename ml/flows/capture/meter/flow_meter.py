"""The flow meter, which groups packets into flows for both files and interfaces."""

import secrets
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from ml.errors import InputError
from ml.flows.capture.decode.decoder import Decoder
from ml.flows.capture.meter import open_flows
from ml.flows.capture.meter.capture_asymmetry import DirectionCounts
from ml.flows.capture.meter.cicids2017_profile import PieceCollector, cicids2017_rows
from ml.flows.capture.meter.standard_profile import standard_rows
from ml.flows.capture.records import CAPTURE_END, CHECKPOINT, FLOW, PACKET, SKIP_REASONS
from ml.flows.records import join
from ml.flows.table import PIECES

Profile = Literal["standard", "cicids2017"]
MAX_FLOWS = 1 << 18
BATCH_ROWS = 1 << 14
_NO_PACKETS = np.zeros(0, PACKET)


class FinishedFlows(NamedTuple):
    flows: np.ndarray
    pieces: np.ndarray


NO_FLOWS = FinishedFlows(np.zeros(0, FLOW), np.zeros(0, FLOW))


class Meter:
    """Takes packets from `decoder` and gives batches of the flow table. Every returned iterator must be exhausted."""

    def __init__(
        self,
        profile: Profile = "standard",
        *,
        pieces: bool = False,
        checkpoints: bool = False,
        max_flows: int = MAX_FLOWS,
        batch_rows: int = BATCH_ROWS,
    ) -> None:
        if profile not in ("standard", "cicids2017"):
            raise InputError(f"The profile must be standard or cicids2017, but it is {profile}.")
        if max_flows < 1:
            raise InputError(f"The flow table must hold at least one flow, but its size is {max_flows}.")
        self.decoder = Decoder(keeps_duplicates=profile != "standard")
        self.directions = DirectionCounts()
        self.flows = 0
        """How many have ended and been taken."""
        self._table = open_flows.new_table(max_flows, batch_rows, self.decoder.skipped)
        self._standard = profile == "standard"
        self._pieces = PieceCollector() if pieces else None
        self.state = self._table.state[0]
        """Holds the counts `open`, `evicted`, `backward` and `jumps`."""
        self.state["connections"], self.state["pieces"] = self._standard, pieces or not self._standard
        self.state["checkpoints"] = checkpoints and self._standard
        # A secret hash seed, so that an attacker cannot put many flows in one bucket.
        self.state["seed"] = secrets.randbits(63)

    @property
    def skipped(self) -> Counter[str]:
        return +Counter(dict(zip(SKIP_REASONS, self.decoder.skipped.tolist(), strict=True)))

    def feed(self, packets: np.ndarray = _NO_PACKETS, now: int = 0) -> Iterator[pa.Table]:
        """Count packets, move the clock up to `now` (in microseconds), and yield each batch that fills."""
        return map(self.rows, self.count(packets, now))

    def count(self, packets: np.ndarray = _NO_PACKETS, now: int = 0) -> Iterator[FinishedFlows]:
        """The first half of `feed`. Another thread may do the second, `rows`."""
        index = 0
        while (index := open_flows.track(self._table, packets, index, now)) >= 0:
            yield self._finished()

    def assign(self, packets: np.ndarray) -> None:
        """Only fill in each packet's `flow_start`, and discard the rows that finish."""
        index = 0
        while (index := open_flows.track(self._table, packets, index, 0)) >= 0:
            self.state["rows"] = 0

    def finish(self) -> Iterator[pa.Table]:
        """Close every open flow, longest idle first, and yield all that is left. The last batch may be empty."""
        return map(self.rows, self.drain())

    def drain(self) -> Iterator[FinishedFlows]:
        """The first half of `finish`."""
        self.decoder.fragments.finish()
        self.state["draining"] = CAPTURE_END
        yield from self.count()
        yield self._finished()

    def take(self) -> pa.Table:
        """The rows finished since the last batch."""
        return self.rows(self._finished())

    def rows(self, finished: FinishedFlows) -> pa.Table:
        """Finished records as a batch. They must come in order."""
        flows, pieces = finished
        if not self._standard:
            self.flows += len(pieces)
            return cicids2017_rows(pieces)
        self.flows += int((flows["reason"] != CHECKPOINT).sum())
        self.directions.add(flows)
        batch = standard_rows(flows).replace_schema_metadata(self.directions.coverage.stamped(pa.schema([])).metadata)
        return batch.append_column(PIECES, self._pieces.column(flows, pieces)) if self._pieces else batch

    def _finished(self) -> FinishedFlows:
        """A copy of the finished rows, since the table reuses their memory."""
        flows, pieces = self._table.rows[: self.state["rows"]], self._table.piece_rows[: self.state["piece_rows"]]
        self.state["rows"] = self.state["piece_rows"] = 0
        return FinishedFlows(join([flows]), join([pieces]))
