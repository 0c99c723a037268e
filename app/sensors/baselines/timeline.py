"""When a sensor's stored flows happened. Rows count through all of its runs."""

from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from pydantic import BaseModel

from app.store.database import db
from app.store.runs import flows_at, sensor_runs, still_stored
from app.store.tables import Segment
from ml.errors import InputError

_NEIGHBOURS = 7
"""A row's time is the median over this many flows on each side, so that a few wrong clocks cannot move it."""
_YEAR_9000 = 221_845_392_000


class Position(BaseModel):
    """A row with its times, which stay known after retention has cleared it."""

    row: int
    time: datetime | None
    """When its flow ended, if that could be read."""
    stored: datetime

    def since(self, earlier: "Position") -> timedelta:
        """By the flows' times, as in a backlog of logs, or by the server's clock if that gives more."""
        by_flows = self.time - earlier.time if self.time and earlier.time else timedelta()
        return max(by_flows, self.stored - earlier.stored, timedelta())


class Timeline:
    def __init__(self, sensor_id: int) -> None:
        self.runs = sensor_runs(sensor_id)
        *starts, self.end = accumulate((run.flows for run in self.runs), initial=0)
        self.starts = {run.id: start for run, start in zip(self.runs, starts, strict=True)}
        """Each run's first row."""
        self.stored_flows = sum(run.stored_flows for run in self.runs)

    @cached_property
    def latest(self) -> Position | None:
        return self.at(self.end - 1)

    def at(self, row: int) -> Position | None:
        """Of the first row from this one on that is still stored."""
        for run in self.runs:
            start = self.starts[run.id]
            query = sa.select(Segment.first_row, Segment.created).filter_by(run_id=run.id)
            query = query.where(Segment.first_row + Segment.flows > row - start).order_by(Segment.first_row)
            if row < start + run.flows and (segment := db.session.execute(query.limit(1)).first()):
                row = max(row, start + segment.first_row)
                return Position(row=row, time=self._time(row), stored=segment.created or run.created)
        return None

    def first_within(self, span: timedelta) -> int:
        """The first row that is less than `span` before the latest."""

        def is_within(row: int) -> bool:
            found = self.at(row)
            return not (found and self.latest) or self.latest.since(found) < span

        return bisect_left(range(self.end), True, key=is_within)

    def is_stored(self, row: int) -> bool:
        return row >= 0 and bool(len(still_stored(self.runs[0], np.array([row]))))

    def _time(self, row: int) -> datetime | None:
        near = np.arange(max(row - _NEIGHBOURS, 0), min(row + _NEIGHBOURS + 1, self.end))
        # Retention or compaction may have taken the file, and a damaged one must not stop the clock.
        with suppress(FileNotFoundError, pa.ArrowException, InputError):
            flows = flows_at(self.runs[0], near, ["time", "duration"])
            if "time" in flows.column_names:
                ends = flows["time"].cast(pa.int64()).to_numpy() / 1e6
                ends += flows["duration"].fill_null(0).to_numpy() if "duration" in flows.column_names else 0
                if len(ends := np.sort(ends[(ends > 0) & (ends < _YEAR_9000)])):
                    return datetime.fromtimestamp(ends[len(ends) // 2], UTC)
        return None
