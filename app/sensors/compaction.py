"""Joins the small files that a sensor writes every few seconds, so that a search opens few."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from app.store import files
from app.store.database import changed, db, now, take_lock
from app.store.tables import EventFile, Run, Segment
from ml.events.storage import in_time_order, read_events, write_events
from ml.flows.storage import ROW_GROUP, write_table

MOST_ROWS = 4 * ROW_GROUP
SPAN = timedelta(hours=1)
"""How much of a sensor's time one file may cover, since retention deletes whole files."""
LOOK_BACK = timedelta(days=1)
READERS_SECONDS = 3.0


def compact_segments() -> None:
    """Rows keep their numbers. Only files of past hours are joined, and each with others of its own hour."""
    hour = now().replace(minute=0, second=0, microsecond=0)
    small = sa.select(Segment).join(Run).where(Run.kind == "sensor", Segment.flows < ROW_GROUP)
    small = small.where(Segment.created >= hour - LOOK_BACK, Segment.created < hour)
    segments = db.session.scalars(small.order_by(Segment.run_id, Segment.first_row)).all()
    few = sa.select(EventFile).join(Run).where(Run.kind == "sensor", EventFile.events < ROW_GROUP)
    few = few.where(EventFile.created >= hour - LOOK_BACK, EventFile.created < hour)
    event_files = db.session.scalars(few.order_by(EventFile.run_id, EventFile.id)).all()
    db.session.expunge_all()
    replaced: list[str] = []
    try:
        for group in _neighbours(segments):
            # Retention or another worker may have taken one of them.
            with suppress(FileNotFoundError):
                replaced += _join(group) if len(group) > 1 else []
        for same_hour in _by_hour(event_files):
            with suppress(FileNotFoundError):
                replaced += _join_events(same_hour) if len(same_hour) > 1 else []
    finally:
        if replaced:
            # A page that has just looked up these files' names may not have opened them yet.
            time.sleep(READERS_SECONDS)
            files.remove(*replaced)


def _neighbours(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    group: list[Segment] = []
    for segment in segments:
        if group and not _follows(segment, group):
            yield group
            group = []
        group.append(segment)
    yield group


def _follows(segment: Segment, group: list[Segment]) -> bool:
    first, last = group[0], group[-1]
    assert segment.created and first.created
    adjacent = (segment.run_id, segment.first_row) == (last.run_id, last.first_row + last.flows)
    fits = segment.first_row + segment.flows - first.first_row <= MOST_ROWS
    return adjacent and fits and segment.created.hour == first.created.hour and segment.created - first.created < SPAN


def _join(group: list[Segment]) -> list[str]:
    """Returns the files that are no longer needed."""
    first, names = group[0], [segment.file for segment in group]
    try:
        flows = pa.concat_tables(
            [pq.ParquetFile(files.path_of(name)).read() for name in names], promote_options="default"
        )
    except pa.ArrowTypeError:
        return []
    with files.scratch_folder() as folder:
        write_table([flows.combine_chunks()], path := folder / "joined.parquet")
        size, file = path.stat().st_size, files.keep(path, "flows")
    firsts, lasts = ([time for each in group if (time := getattr(each, end))] for end in ("first_time", "last_time"))
    joined = {"file": file, "size": size, "flows": flows.num_rows, "created": group[-1].created}
    joined |= {"first_time": min(firsts, default=None), "last_time": max(lasts, default=None)}
    take_lock("retention")
    own = (Segment.run_id == first.run_id) & Segment.first_row.between(first.first_row, group[-1].first_row)
    if set(db.session.scalars(sa.select(Segment.file).where(own))) != set(names):
        db.session.rollback()
        return [file]
    db.session.execute(sa.delete(Segment).where(own, Segment.first_row > first.first_row))
    changed(sa.update(Segment).where(own).values(**joined))
    db.session.commit()
    return names


def _by_hour(stored: Sequence[EventFile]) -> Iterator[list[EventFile]]:
    for _, same_hour in groupby(stored, lambda each: (each.run_id, each.created.timestamp() // SPAN.total_seconds())):
        group, events = list[EventFile](), 0
        for each in same_hour:
            if events + each.events > MOST_ROWS:
                yield group
                group, events = [], 0
            group.append(each)
            events += each.events
        yield group


def _join_events(group: list[EventFile]) -> list[str]:
    """Returns the files that are no longer needed."""
    names = [each.file for each in group]
    events = in_time_order(part for name in names for part in read_events(files.path_of(name)))
    with files.scratch_folder() as folder:
        write_events([events], path := folder / "joined.parquet")
        size, file = path.stat().st_size, files.keep(path, "events")
    take_lock("retention")
    gone = sa.delete(EventFile).where(EventFile.id.in_([each.id for each in group])).returning(EventFile.id)
    if len(db.session.scalars(gone, execution_options={"synchronize_session": False}).all()) != len(group):
        db.session.rollback()
        return [file]
    joined = EventFile(run_id=group[0].run_id, file=file, size=size, events=len(events), created=group[-1].created)
    joined.first_time, joined.last_time = events["time"][0].as_py(), events["time"][-1].as_py()
    db.session.add(joined)
    db.session.commit()
    return names
