"""Deletes old sensor data. Anything that a person uploaded, trained, judged or is working on is kept."""

import logging
import shutil
from datetime import datetime, timedelta
from itertools import accumulate

import sqlalchemy as sa

from app.operations.settings import Retention
from app.store import files, site
from app.store.database import changed, db, now, take_lock
from app.store.events import event_files
from app.store.folder import FolderStore
from app.store.incidents import member_rows
from app.store.runs import segments_at
from app.store.tables import EventFile, Incident, Job, Run, Segment, StoredExplanation
from app.store.tables.destinations import Delivery

USUAL_BYTES = 20 << 30
DISK_SHARE = 0.25
AUTOMATIC_JOBS = ("baseline", "drift", "explain")
AT_ONCE = 500
KEPT_EVENTS = timedelta(minutes=30)
"""How near the start or the end of a kept incident its sensor's events are kept. A beacon may last for months."""
_BEGUN = "retention began"
_SENSORS_RUNS = sa.select(Run.id).filter_by(kind="sensor")

KEPT = sa.or_(
    Incident.verdict.is_not(None),
    Incident.state == "escalated",
    Incident.changed.is_not(None) & (Incident.state != "closed"),
)
"""A SQL condition for the incidents that are kept, with their flows, whatever the limits."""

log = logging.getLogger(__name__)


def flow_bytes_kept(limits: Retention) -> int:
    store = files.store()
    share = shutil.disk_usage(store.root).total * DISK_SHARE if isinstance(store, FolderStore) else USUAL_BYTES
    return limits.keep_flow_bytes or int(min(USUAL_BYTES, share))


def apply_retention(limits: Retention | None = None) -> None:
    limits = limits or Retention()
    take_lock(_BEGUN)
    if site.preference(_BEGUN) is None:
        site.set_preference(_BEGUN, now().isoformat())
    db.session.commit()
    # What a site had stored before it knew of retention is never cleared.
    begun = datetime.fromisoformat(site.preference(_BEGUN))

    old = now() - timedelta(days=limits.keep_incident_days)
    idle = sa.func.coalesce(Incident.changed, Incident.created) < old
    ended = sa.func.coalesce(Incident.last_seen, Incident.created) < old
    of_sensors = Incident.run_id.in_(_SENSORS_RUNS)
    if incidents := _delete(Incident, Incident.created.between(begun, old) & of_sensors & idle & ended & ~KEPT):
        site.audit("retention", "cleared old incidents", f"{incidents:,} of sensors, without a verdict")
        db.session.commit()
    old = now() - timedelta(days=limits.keep_flow_days)
    _delete(Job, Job.kind.in_(AUTOMATIC_JOBS) & (Job.finished < old))
    _delete(Delivery, Delivery.incident_id.is_(None) & (Delivery.finished < old))
    _clear_traffic(old, flow_bytes_kept(limits))


def _delete(table: type[Incident | Job | Delivery], condition: sa.ColumnElement[bool]) -> int:
    """In short transactions, so that nobody waits long to write."""
    deleted = 0
    while ids := db.session.scalars(sa.select(table.id).where(condition).order_by(table.id).limit(AT_ONCE)).all():
        gone = sa.delete(table).where(table.id.in_(ids), condition).returning(table.id)
        deleted += len(db.session.scalars(gone, execution_options={"synchronize_session": False}).all())
        db.session.commit()
    return deleted


def _clear_traffic(old: datetime, most_bytes: int) -> None:
    """Delete the sensors' files that are too old, or beyond the newest `most_bytes`. Kept ones do not count."""
    columns = (Segment.run_id, Segment.first_row, Segment.flows, Segment.size, Segment.created, Segment.file)
    of_flows = sa.select(*columns).where(Segment.run_id.in_(_SENSORS_RUNS), Segment.created.is_not(None))
    of_events = sa.select(EventFile.__table__).where(EventFile.run_id.in_(_SENSORS_RUNS))
    both = sa.union_all(
        of_flows.with_only_columns(Segment.size, Segment.created),
        of_events.with_only_columns(EventFile.size, EventFile.created),
    ).subquery()
    size, oldest = db.session.execute(sa.select(sa.func.sum(both.c.size), sa.func.min(both.c.created))).one()
    if oldest is None or ((size or 0) <= most_bytes and oldest >= old):
        return
    segments = db.session.execute(of_flows.order_by(Segment.run_id, Segment.first_row)).all()
    stored_events = db.session.execute(of_events.order_by(EventFile.id)).all()
    needed_segments, needed_events = _needed()
    free = [each for each in stored_events if each.file not in needed_events]
    free += [each for each in segments if each.file not in needed_segments]
    free = sorted(free, key=lambda each: each.created)[::-1]
    sizes = accumulate(each.size for each in free)
    due = [each for each, held in zip(free, sizes, strict=True) if held > most_bytes or each.created < old]
    for start in range(0, len(due), AT_ONCE):
        take_lock("retention")
        cleared = [each.file for each in due[start : start + AT_ONCE] if _delete_file(each)]
        db.session.commit()
        files.remove(*cleared)
        log.info("Retention cleared %d files of flows or events.", len(cleared))


def _delete_file(row: sa.Row) -> bool:
    """False if another worker has deleted it meanwhile, or joined it with its neighbours."""
    if "events" in row._fields:
        return bool(changed(sa.delete(EventFile).filter_by(id=row.id)))
    return _delete_segment(row)


def _delete_segment(segment: sa.Row) -> bool:
    same = sa.delete(Segment).filter_by(run_id=segment.run_id, first_row=segment.first_row, file=segment.file)
    if not db.session.scalar(same.returning(Segment.file)):
        return False
    rows = StoredExplanation.row.between(segment.first_row, segment.first_row + segment.flows - 1)
    db.session.execute(sa.delete(StoredExplanation).where(StoredExplanation.run_id == segment.run_id, rows))
    counted = sa.update(Run).filter_by(id=segment.run_id).values(cleared_flows=Run.cleared_flows + segment.flows)
    db.session.execute(counted)
    return True


def _needed() -> tuple[set[str], set[str]]:
    """The files that hold the flows of incidents that are kept, and those that hold the events at their ends."""
    segments, events = set(), set()
    for incident in db.session.scalars(sa.select(Incident).where(Incident.run_id.in_(_SENSORS_RUNS), KEPT)).all():
        segments |= {found.file for found, _ in segments_at(incident.run, member_rows(incident))}
        db.session.expire(incident, ["members"])
        for moment in filter(None, (incident.first_seen, incident.last_seen)):
            around = event_files(incident.run, since=moment - KEPT_EVENTS, until=moment + KEPT_EVENTS)
            events |= {found.file for found in around}
    return segments, events
