"""A run's events, which live in Parquet files that SQL lists with their time spans."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import pyarrow.parquet as pq
import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.tables import EventFile, Run
from ml.flows.storage import time_span


def add_event_file(run: Run, path: Path) -> EventFile | None:
    """Move a file that `write_events` made into a run, unless it is empty."""
    first, last = time_span(path)
    if first is None:
        return None
    db.session.add(run)
    db.session.flush()
    stored = EventFile(run_id=run.id, events=pq.read_metadata(path).num_rows, first_time=first, last_time=last)
    stored.size, stored.file = path.stat().st_size, files.keep(path, "events")
    db.session.add(stored)
    return stored


def event_files(
    run: Run | None = None, *, since: datetime | None = None, until: datetime | None = None
) -> Sequence[EventFile]:
    """The files that may hold events from `since` to `until`, both included, latest first. None is listed twice.

    With a run, they are those of its sensor under any model, or of its dataset's latest scoring.
    """
    return db.session.scalars(event_file_query(run, since=since, until=until)).all()


def event_file_query(run: Run | None, *, since: datetime | None, until: datetime | None) -> sa.Select[EventFile]:
    query = sa.select(EventFile).order_by(EventFile.last_time.desc(), EventFile.id.desc())
    query = query.where(_of_same_source(run)) if run else query
    query = query.where(EventFile.last_time >= since) if since else query
    return query.where(EventFile.first_time <= until) if until else query


def supersede_events(run: Run) -> list[str]:
    """Drop the events of a dataset's earlier scorings, and return the files to remove after the commit."""
    earlier = sa.delete(EventFile).where(_of_same_source(run), EventFile.run_id != run.id)
    return list(db.session.scalars(earlier.returning(EventFile.file)))


def _of_same_source(run: Run) -> sa.ColumnElement[bool]:
    same = Run.id == run.id
    if run.sensor_id:
        same = Run.sensor_id == run.sensor_id
    elif run.dataset_id:
        same = Run.dataset_id == run.dataset_id
    return EventFile.run_id.in_(sa.select(Run.id).where(same))
