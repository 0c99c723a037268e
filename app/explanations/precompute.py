"""Explaining the top of the queue before anyone opens it. Each worker asks for one job, which does all that waits."""

from datetime import timedelta

import sqlalchemy as sa

from app.jobs.backoff import PriorityBackoff
from app.jobs.queue import ACTIVE, submit
from app.store.database import db, now, take_lock
from app.store.tables import Incident, IncidentSummary, Job, Run
from app.store.tables.incidents import QUEUED
from ml.correlation.incidents import BY_ANALYST
from ml.detection.contract import PATHWAY

TOP = 15
# A live incident's strongest flow changes most in its first seconds.
SETTLING = timedelta(seconds=10)
# A job's start costs more than an explanation does, so a busy queue is taken in batches.
PAUSE = timedelta(seconds=30)
TITLE = "Explain the top of the queue"


def explain_ahead() -> None:
    own = sa.and_(Job.kind == "explain", Job.title == TITLE)
    lately = sa.select(Job.id).where(own, ACTIVE | (Job.finished > now() - PAUSE))
    if not _first_waiting() or db.session.scalar(lately):
        return
    PriorityBackoff().give_way()
    take_lock(TITLE)
    if db.session.scalar(lately):
        db.session.rollback()
        return
    # Each of these jobs replaces the previous one in the list of jobs.
    db.session.execute(sa.delete(Job).where(own))
    submit("explain", TITLE, "Flowglass")


def claim_next() -> Incident | None:
    """The most severe unexplained incident. It is claimed only once; after a failure it is explained on request."""
    take_lock(TITLE)
    if incident := _first_waiting():
        db.session.add(IncidentSummary(incident_id=incident.id, content={}))
    db.session.commit()
    return incident


def _first_waiting() -> Incident | None:
    worst_first = (Incident.priority.desc(), Incident.flows.desc(), Incident.id.desc())
    top = sa.select(Incident.id).where(Incident.state.in_(QUEUED)).order_by(*worst_first).limit(TOP)
    waiting = sa.and_(
        Incident.id.in_(top),
        Incident.created < now() - SETTLING,
        Incident.pathway.not_in((PATHWAY, BY_ANALYST)),
        Run.model_id.is_not(None),
        ~sa.exists().where(IncidentSummary.incident_id == Incident.id),
    )
    return db.session.scalar(sa.select(Incident).join(Run).where(waiting).order_by(*worst_first).limit(1))
