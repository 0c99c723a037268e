"""A sensor's latest stored flows and events, in the order in which scoring takes them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa

from app.sensors.batches import no_flows
from app.store import files
from app.store.database import now
from app.store.events import event_files
from app.store.runs import flows_at
from app.store.tables import Run
from ml.detection.model_adapter import COLUMNS
from ml.events.storage import in_time_order, read_events
from ml.flows.records import numbers, time_reached
from ml.flows.storage import ROW_GROUP
from ml.flows.table import CONNECTION, CORE, IDENTITY

LATEST_FLOWS = 250_000
LATEST_EVENTS = 250_000
MOST_FLOWS = 500_000
"""With those of the incidents that are still open."""
_CLOCK_FLOWS = 64
_WRONG_SECONDS = 3600
"""A flow that ends this long after its neighbours has a wrong time."""


class StoredTrafficReplay:
    """Rows count through all of `runs`."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, self.next_row = runs, sum(run.flows for run in runs)
        self._latest = np.arange(max(self.next_row - LATEST_FLOWS, 0), self.next_row)
        self._events, self._events_since = _latest_events(runs[0]) if runs else (in_time_order([]), -np.inf)
        self.reached = self._median_time(self._latest[-_CLOCK_FLOWS:], self._events[-_CLOCK_FLOWS:])
        self.begins = min(self.reached, self._median_time(self._latest[:1], self._events[:1]))

    def batches(self, incident_rows: Sequence[np.ndarray]) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Flows, each with its `row`, and the events up to them. The latest of some incidents' rows are among them."""
        older = np.concatenate([self._latest[:0], *(rows[-LATEST_FLOWS:] for rows in incident_rows)])
        older = older[: MOST_FLOWS - len(self._latest)]
        rows, seconds, given = np.union1d(self._latest, older), numbers(self._events, "time", np.nan, "f8") / 1e6, 0
        for at in range(0, len(rows), ROW_GROUP):
            flows = flows_at(self._runs[0], rows[at : at + ROW_GROUP], [*IDENTITY, *CORE, *CONNECTION, *COLUMNS])
            if not flows:
                continue
            starts = numbers(flows, "time", 0, "f8") / 1e6
            ends = starts + numbers(flows, "duration", 0, "f8")
            until = ends.max(where=ends <= time_reached(ends[-_CLOCK_FLOWS:]) + _WRONG_SECONDS, initial=-np.inf)
            due = len(seconds) if at + ROW_GROUP >= len(rows) else max(given, int(seconds.searchsorted(until + 1)))
            # Without their events, flows would seem to go to addresses that nobody had looked up.
            flows = flows.filter((ends >= self._events_since) | np.isin(flows["row"].to_numpy(), older))
            yield flows, self._events[given:due]
            given = due
        if given < len(seconds):
            yield no_flows().append_column("row", pa.array(rows[:0])), self._events[given:]

    def _median_time(self, rows: np.ndarray, events: pa.Table) -> datetime:
        """Of the flows, or else of the events. A few wrong timestamps cannot move it."""
        flows = flows_at(self._runs[0], rows, ["time"]) if len(rows) else None
        times = (flows or events)["time"].drop_null().sort()
        return min(times[(len(times) - 1) // 2].as_py(), now()) if len(times) else now()


def _latest_events(run: Run) -> tuple[pa.Table, float]:
    """The events, and the time before which others were left out."""
    parts, count = [], 0
    for stored in event_files(run):
        # Retention or compaction may have taken it.
        with suppress(FileNotFoundError):
            for part in read_events(files.path_of(stored.file), latest_first=True):
                parts.append(part)
                if (count := count + len(part)) > LATEST_EVENTS:
                    events = in_time_order(parts[::-1])[-LATEST_EVENTS:]
                    return events, events["time"][0].as_py().timestamp()
    return in_time_order(parts[::-1]), -np.inf
