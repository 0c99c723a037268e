"""Which of a sensor's stored flows a baseline learns from and is checked on. Memory does not grow with the traffic."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from app.adaptation.presumed_benign import BLOCKS, BY_BEHAVIOUR, VERDICT
from app.sensors.baselines.timeline import Timeline
from app.store.database import db
from app.store.incidents import member_batches
from app.store.runs import flows_at, still_stored
from app.store.tables import Incident, IncidentHost, Run
from app.store.tables.sensors import SensorBaseline
from ml.flows.table import UNKNOWN

BLOCK_ROWS = 16_384
QUIET_SHARE = 0.2
"""The share of a sample that goes evenly to all clients, so that a busy one cannot hide the others' habits."""

_VERDICT = sa.func.coalesce(VERDICT, "")
_CONFIRMED = (_VERDICT == "true positive") | (Incident.state == "escalated")
_MERELY_UNUSUAL = ~BY_BEHAVIOUR & (Incident.family == UNKNOWN)
_ACCEPTED = (_VERDICT == "expected") | (Incident.state == "suppressed")
_CLEARED = (_VERDICT == "false positive") | (_MERELY_UNUSUAL & _ACCEPTED)
"""An expected scan is still a scan, but expected traffic that is merely unusual is a new habit."""
_IS_LEAD = Incident.lead & (Incident.state != "open")
IN_DOUBT = _CONFIRMED | (~_CLEARED & ~_IS_LEAD)
"""A SQL condition for the incidents whose flows are neither learnt nor counted as false alarms."""


def doubtful_leads(since: datetime) -> sa.ColumnElement[bool]:
    """Leads that may yet become incidents, and those between the hosts of one, which would make its far end familiar.

    Any other lead that began before `since` has had its chance, and is learnt as a change of habit.
    """
    pairs = sa.select(Incident.top_source, IncidentHost.address).join(IncidentHost).join(Run)
    pairs = pairs.where(IN_DOUBT, IncidentHost.side == "target", Run.kind == "sensor").correlate(None)
    is_related = sa.tuple_(Incident.top_source, Incident.top_target).in_(pairs)
    return Incident.lead & ~_CLEARED & ((Incident.first_seen > since) | is_related)


def learnt_an_attack(baseline: SensorBaseline) -> bool:
    """Whether someone has confirmed an attack in the traffic that it learnt, which was no incident at that time."""
    query = sa.select(Incident.id).join(Run).where(Run.sensor_id == baseline.sensor_id, _CONFIRMED)
    query = query.where(Incident.changed > baseline.sampled, Incident.lead | (Incident.created > baseline.sampled))
    query = query.where(Incident.first_seen <= baseline.learnt_until, Incident.last_seen >= baseline.learnt_from)
    return db.session.scalar(query.limit(1)) is not None


class OrdinaryFlows:
    """The stored flows from row `first` up to `end`, without those of the incidents that are `left_out`."""

    def __init__(self, timeline: Timeline, first: int, end: int, left_out: sa.ColumnElement[bool]) -> None:
        self._timeline, self._first, self._end, self._left_out = timeline, first, end, left_out
        starts = np.arange(first, end, BLOCK_ROWS)
        if len(starts) > BLOCKS:
            starts = starts[self._spread(starts)]
        free = np.ones((len(starts), BLOCK_ROWS), bool)
        for rows in self._left_out_rows():
            blocks = np.searchsorted(starts, rows, side="right") - 1
            inside = (blocks >= 0) & (rows - starts[blocks] < BLOCK_ROWS)
            free[blocks[inside], (rows - starts[blocks])[inside]] = False
        blocks, places = np.nonzero(free)
        rows = starts[blocks] + places
        self._rows = still_stored(timeline.runs[0], rows[rows < end])

    def sample(self, columns: Sequence[str], most: int, quiet_share: float = 0) -> pa.Table:
        """At most `most`, at random and in the order stored."""
        rows = self._rows
        if len(rows) > most:
            rows = np.random.default_rng(0).permutation(rows)
            first = self._fairly(rows, int(most * quiet_share)) if quiet_share else rows[:0]
            rows = np.sort(np.concatenate([first, rows[~np.isin(rows, first)][: most - len(first)]]))
        parts = [pa.table({"row": rows[:0]}), *self._read(rows, columns)]
        return pa.concat_tables(parts, promote_options="permissive")

    def _spread(self, starts: np.ndarray) -> np.ndarray:
        """`BLOCKS` of the blocks, evenly over the ordinary flows, so that a flood does not take them all."""
        sizes = np.where(np.isin(starts, still_stored(self._timeline.runs[0], starts)), BLOCK_ROWS, 0)
        for rows in self._left_out_rows():
            np.subtract.at(sizes, (rows - self._first) // BLOCK_ROWS, 1)
        ends = np.cumsum(sizes.clip(0))
        return np.unique(np.searchsorted(ends, np.linspace(min(1, ends[-1]), ends[-1], BLOCKS)))

    def _fairly(self, shuffled: np.ndarray, count: int) -> np.ndarray:
        """Each client's first row, then each one's second, and so on."""
        clients = np.zeros(len(self._rows), np.uint64)
        for part in self._read(self._rows, ["src_ip"]):
            hashes = pd.util.hash_array(part["src_ip"].cast(pa.string()).fill_null("").to_numpy())
            clients[np.searchsorted(self._rows, part["row"].to_numpy())] = hashes
        clients = clients[np.searchsorted(self._rows, shuffled)]
        turns = pd.Series(clients).groupby(clients).cumcount().to_numpy()
        return shuffled[np.argsort(turns, kind="stable")[:count]]

    def _read(self, rows: np.ndarray, columns: Sequence[str]) -> Iterator[pa.Table]:
        for block in np.split(rows, np.flatnonzero(np.diff((rows - self._first) // BLOCK_ROWS)) + 1):
            try:
                flows = flows_at(self._timeline.runs[0], block, columns)
            except FileNotFoundError:  # Retention or compaction has just taken a file, and SQL says so by now.
                flows = flows_at(self._timeline.runs[0], block, columns)
            if flows:
                yield flows

    def _left_out_rows(self) -> Iterator[np.ndarray]:
        starts = self._timeline.starts
        query = sa.select(Incident.run_id, Incident.members).where(Incident.run_id.in_(starts), self._left_out)
        for run_id, members in db.session.execute(query.execution_options(yield_per=100)):
            for rows in member_batches(members):
                rows = rows + starts[run_id]
                if len(rows := rows[(rows >= self._first) & (rows < self._end)]):
                    yield rows
