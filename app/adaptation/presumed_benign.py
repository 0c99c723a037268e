"""Samples the stored flows that are in no suspicious incident, with a bounded number of file reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Self

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.store.database import db
from app.store.incidents import member_rows
from app.store.runs import flows_at, sensor_runs
from app.store.tables import Incident, Run, Segment, Sensor
from ml.detection.contract import PATHWAY

BLOCKS = 200
"""A sample is this many stretches of neighbouring flows, so it opens no more files than that."""
LATENESS = timedelta(days=1)
BY_BEHAVIOUR = Incident.pathway.contains(PATHWAY)
_ORIGINAL = sa.orm.aliased(Incident)
VERDICT = sa.func.coalesce(
    sa.select(_ORIGINAL.verdict).where(_ORIGINAL.id == Incident.original_id).scalar_subquery(), Incident.verdict
)
"""An incident that a new scoring closed as a duplicate has the flows of its original, so that one's verdict counts."""
SUSPECT = (
    VERDICT.in_(("true positive", "expected", "duplicate"))
    | (Incident.state == "escalated")
    | (BY_BEHAVIOUR & VERDICT.is_distinct_from("false positive"))
)
"""An expected scan is still a scan, and a model that took it for normal would miss the next one."""


@dataclass
class PresumedBenignFlows:
    """The flows outside suspicious incidents, numbered from 0 to `count`, oldest first."""

    origin: Run | None
    """The run from whose start rows are counted."""
    starts: np.ndarray
    sizes: np.ndarray
    """Each stored segment's first row, and its flows."""
    skipped: np.ndarray
    """The suspect flows' places among those of the segments."""

    @classmethod
    def of(cls, run: Run, since: datetime | None = None, *, suspect: bool = False) -> Self:
        """With `suspect`, every stored flow counts."""
        return cls._within(sensor_runs(run.sensor_id) if run.sensor_id else [run], [run], since, suspect)

    @classmethod
    def since(cls, sensor: Sensor, moment: datetime) -> Self:
        runs = sensor_runs(sensor.id)
        return cls._within(runs, runs, moment, False)

    @classmethod
    def _within(cls, runs: Sequence[Run], wanted: Sequence[Run], since: datetime | None, suspect: bool) -> Self:
        """An incident of any of a sensor's `runs` may reach into those that are `wanted`."""
        before = sum(run.flows for run in runs if run.id < wanted[0].id)
        firsts = accumulate((run.flows for run in runs), initial=-before)
        offsets = {run.id: first for run, first in zip(runs, firsts, strict=False)}
        query = sa.select(Segment.run_id, Segment.first_row, Segment.flows)
        query = query.where(Segment.run_id.in_([run.id for run in wanted]))
        query = query.where(Segment.created >= since) if since else query
        segments = db.session.execute(query.order_by(Segment.run_id, Segment.first_row)).all()
        starts = np.array([offsets[run] + row for run, row, _ in segments], np.int64)
        sizes = np.array([segment.flows for segment in segments], np.int64)
        rows = suspect_rows({} if suspect or not segments else offsets, since)
        homes = np.searchsorted(starts, rows, side="right") - 1
        inside = (homes >= 0) & (rows < starts[homes] + sizes[homes])
        skipped = (rows - starts[homes] + (np.cumsum(sizes) - sizes)[homes])[inside]
        return cls(wanted[0] if wanted else None, starts, sizes, skipped)

    @property
    def count(self) -> int:
        return int(self.sizes.sum()) - len(self.skipped)

    def flows(self, most: int, first: int = 0, last: int | None = None, blocks: int = BLOCKS) -> pa.Table:
        """At most `most` flows, spread evenly from number `first` up to `last`."""
        last = self.count if last is None else last
        if last - first <= most:
            numbers = np.arange(first, last)
        else:
            length = most // blocks
            numbers = (np.linspace(first, last - length, blocks).astype(np.int64)[:, None] + np.arange(length)).ravel()
        places = numbers + np.searchsorted(self.skipped - np.arange(len(self.skipped)), numbers, side="right")
        ends = np.cumsum(self.sizes)
        homes = np.searchsorted(ends, places, side="right")
        assert self.origin
        return flows_at(self.origin, self.starts[homes] + places - (ends - self.sizes)[homes])


def suspect_rows(
    offsets: Mapping[int, int], since: datetime | None = None, among: sa.ColumnElement[bool] | None = None
) -> np.ndarray:
    """The sorted rows of the suspect incidents of some runs, each run's rows moved by its offset."""
    query = sa.select(Incident).where(Incident.run_id.in_(offsets), Incident.state != "superseded", SUSPECT)
    if among is not None:
        query = query.where(among)
    if since:
        query = query.where((Incident.last_seen >= since - LATENESS) | (Incident.created >= since - LATENESS))
    incidents = db.session.scalars(query.options(sa.orm.undefer(Incident.members)))
    rows = (member_rows(incident) + offsets[incident.run_id] for incident in incidents)
    return np.unique(np.concatenate([np.empty(0, np.int64), *rows]))
