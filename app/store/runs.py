"""A run's scored flows, which live in Parquet and are addressed by row number.

A sensor starts a new run when its model changes, while its incidents go on growing in the run where they began. So a
row past the end of a sensor's run is a row of the runs that follow. Retention may have deleted any of a run's segments.
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from flask import abort

from app.store import files
from app.store.database import db
from app.store.tables import Dataset, Run, Segment, StoredModel
from ml.flows.storage import FlowFileReader, time_span


def run_on(dataset: Dataset, kind: str, model: StoredModel | None) -> Run:
    return Run(
        kind=kind,
        name=f"the test part of {dataset.name}" if kind == "test" else dataset.name,
        dataset_id=dataset.id,
        model_id=model and model.id,
        model_name=model and model.name,
        spellings=dataset.receipt.get("spellings", {}),
        synthetic=dataset.synthetic,
    )


class PlacedSegment(NamedTuple):
    """A segment, with the row at which it starts as seen from some run."""

    start: int
    run_id: int
    first_row: int
    file: str
    flows: int

    @property
    def end(self) -> int:
        return self.start + self.flows


def add_segment(run: Run, file: Path, flows: int) -> Segment:
    """Append a finished Parquet file to a run."""
    first, last = time_span(file)
    segment = Segment(flows=flows, size=file.stat().st_size, first_time=first, last_time=last)
    db.session.add(run)
    db.session.flush()
    segment.run_id, segment.first_row, segment.file = run.id, run.flows, files.keep(file, "flows")
    db.session.add(segment)
    run.flows += flows
    return segment


def flows_at(run: Run, rows: Sequence[int] | np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
    """Those of some rows that are still stored, in the order asked, with `row` and whichever of `columns` they have."""
    rows = np.asarray(rows, dtype=np.int64)
    parts, places = [], []
    for segment, asked in segments_at(run, rows):
        stored = FlowFileReader(files.path_of(segment.file))
        parts.append(stored.rows(rows[asked] - segment.start, columns).append_column("row", pa.array(rows[asked])))
        places.append(asked)
    if not parts:
        return pa.table({"row": rows[:0]})
    return pa.concat_tables(parts, promote_options="permissive").take(np.argsort(np.concatenate(places)))


def still_stored(run: Run, rows: np.ndarray) -> np.ndarray:
    """Those of some rows that retention has not cleared, in the order given."""
    stored = np.zeros(len(rows), bool)
    for _, places in segments_at(run, rows):
        stored[places] = True
    return rows[stored]


def segments_at(run: Run, rows: np.ndarray) -> list[tuple[PlacedSegment, np.ndarray]]:
    """The stored segments that hold any of some rows, each with its rows' places among them."""
    if not len(rows):
        return []
    first, last, offset, segments = int(rows.min()), int(rows.max()), 0, []
    for each in runs_from(run) if last >= run.flows else [run]:
        segments += _segments(each, first - offset, last - offset, offset)
        offset += each.flows
    homes = np.searchsorted([segment.start for segment in segments], rows, side="right") - 1
    order = np.argsort(homes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(homes[order])) + 1)
    nearest = ((segments[homes[group[0]]], group) for group in groups if homes[group[0]] >= 0)
    # A row behind the end of the nearest segment was in one that has been cleared.
    held = ((segment, group[rows[group] < segment.end]) for segment, group in nearest)
    return [(segment, group) for segment, group in held if len(group)]


def stored_by(sensor_id: int) -> tuple[int, datetime | None]:
    """How many flows a sensor has in the store, under all its models, and when the earliest of them began."""
    own = Run.sensor_id == sensor_id
    flows = db.session.scalar(sa.select(sa.func.sum(Run.flows - Run.cleared_flows)).where(own))
    oldest = sa.select(Segment.first_time).join(Run).where(own).order_by(Segment.run_id, Segment.first_row)
    return flows or 0, db.session.scalar(oldest.limit(1))


def sensor_runs(sensor_id: int) -> Sequence[Run]:
    query = sa.select(Run).filter_by(sensor_id=sensor_id).order_by(Run.id)
    return db.session.scalars(query.execution_options(populate_existing=True)).all()


def runs_from(run: Run) -> Sequence[Run]:
    """A run, and the later runs of its sensor."""
    if run.sensor_id is None:
        return [run]
    return db.session.scalars(
        sa.select(Run).where(Run.sensor_id == run.sensor_id, Run.id >= run.id).order_by(Run.id)
    ).all()


def find_rows(run: Run, columns: Sequence[str], condition: pc.Expression) -> np.ndarray:
    """The stored rows at which a condition on some of `columns` holds."""
    found = [np.empty(0, dtype=np.int64)]
    for segment in _segments(run, 0, run.flows):
        stored = FlowFileReader(files.path_of(segment.file))
        if set(columns) <= set(stored.columns):
            for at, batch in stored.groups(columns):
                numbers = pa.array(np.arange(batch.num_rows) + segment.start + at)
                found.append(batch.append_column("row", numbers).filter(condition)["row"].to_numpy())
    return np.concatenate(found)


def run_columns(run: Run) -> list[str]:
    """The columns of a run's latest flows."""
    latest = _segments(run, run.flows, run.flows)
    return [name for segment in latest for name in FlowFileReader(files.path_of(segment.file)).columns]


def _segments(run: Run, first: int, last: int, offset: int = 0) -> list[PlacedSegment]:
    own = Segment.run_id == run.id
    start = db.session.scalar(sa.select(sa.func.max(Segment.first_row)).where(own, Segment.first_row <= first)) or 0
    query = sa.select(Segment.first_row, Segment.file, Segment.flows).where(own, Segment.first_row.between(start, last))
    found = db.session.execute(query.order_by(Segment.first_row))
    return [PlacedSegment(offset + row, run.id, row, file, flows) for row, file, flows in found]


def flow_or_404(run_id: int, row: int) -> tuple[Run, pa.Table]:
    """One flow, and the run that scored it. The flow's `row` is its row in that run."""
    run = db.get_or_404(Run, run_id)
    for each in runs_from(run) if row >= run.flows else [run]:
        if row < each.flows:
            flow = flows_at(each, [row])
            return (each, flow) if flow.num_rows else abort(404)
        row -= each.flows
    return abort(404)
