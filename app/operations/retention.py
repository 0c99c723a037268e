"""Deletes old sensor data. Anything that a person uploaded, trained, judged or is working on is kept."""

import logging
import shutil
from datetime import datetime, timedelta
from itertools import accumulate

import sqlalchemy as sa

from app.operations.settings import Retention
from app.store import files, site
from app.store.database import db, now, take_lock
from app.store.folder import FolderStore
from app.store.incidents import member_rows
from app.store.runs import segments_at
from app.store.tables import Incident, Job, Run, Segment, StoredExplanation
from app.store.tables.destinations import Delivery

USUAL_BYTES = 20 << 30
DISK_SHARE = 0.25
AUTOMATIC_JOBS = ("drift", "explain")
AT_ONCE = 500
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
    _clear_flows(old, flow_bytes_kept(limits))


def _delete(table: type[Incident | Job | Delivery], condition: sa.ColumnElement[bool]) -> int:
    """In short transactions, so that nobody waits long to write."""
    deleted = 0
    while ids := db.session.scalars(sa.select(table.id).where(condition).order_by(table.id).limit(AT_ONCE)).all():
        gone = sa.delete(table).where(table.id.in_(ids), condition).returning(table.id)
        deleted += len(db.session.scalars(gone, execution_options={"synchronize_session": False}).all())
        db.session.commit()
    return deleted


def _clear_flows(old: datetime, most_bytes: int) -> None:
    """Delete the sensors' segments that are too old, or beyond the newest `most_bytes`. Kept ones do not count."""
    own = Segment.run_id.in_(_SENSORS_RUNS) & Segment.created.is_not(None)
    size, oldest = db.session.execute(
        sa.select(sa.func.sum(Segment.size), sa.func.min(Segment.created)).where(own)
    ).one()
    if oldest is None or ((size or 0) <= most_bytes and oldest >= old):
        return
    columns = (Segment.run_id, Segment.first_row, Segment.flows, Segment.size, Segment.created, Segment.file)
    in_order = sa.select(*columns).where(own).order_by(Segment.created, Segment.run_id, Segment.first_row)
    segments, needed = db.session.execute(in_order).all(), _needed()
    free = [segment for segment in reversed(segments) if (segment.run_id, segment.first_row) not in needed]
    sizes = accumulate(segment.size for segment in free)
    due = [segment for segment, held in zip(free, sizes, strict=True) if held > most_bytes or segment.created < old]
    for start in range(0, len(due), AT_ONCE):
        take_lock("retention")
        cleared = [segment for segment in due[start : start + AT_ONCE] if _delete_segment(segment)]
        db.session.commit()
        files.remove(*(segment.file for segment in cleared))
        log.info("Retention cleared %d flows.", sum(segment.flows for segment in cleared))


def _delete_segment(segment: sa.Row) -> bool:
    """False if another worker has deleted it meanwhile, or joined it with its neighbours."""
    same = sa.delete(Segment).filter_by(run_id=segment.run_id, first_row=segment.first_row, file=segment.file)
    if not db.session.scalar(same.returning(Segment.file)):
        return False
    rows = StoredExplanation.row.between(segment.first_row, segment.first_row + segment.flows - 1)
    db.session.execute(sa.delete(StoredExplanation).where(StoredExplanation.run_id == segment.run_id, rows))
    counted = sa.update(Run).filter_by(id=segment.run_id).values(cleared_flows=Run.cleared_flows + segment.flows)
    db.session.execute(counted)
    return True


def _needed() -> set[tuple[int, int]]:
    """The segments that hold flows of incidents that are kept."""
    needed = set()
    for incident in db.session.scalars(sa.select(Incident).where(Incident.run_id.in_(_SENSORS_RUNS), KEPT)).all():
        needed |= {(found.run_id, found.first_row) for found, _ in segments_at(incident.run, member_rows(incident))}
        db.session.expire(incident, ["members"])
    return needed
