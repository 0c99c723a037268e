"""The one way that people and rules change an incident, which always leaves a line in its history."""

from typing import Any

import sqlalchemy as sa

from app.store.database import changed, db, now, take_lock
from app.store.tables import CaseMember, Change, HistoryEntry, Incident
from app.store.tables.incidents import QUEUED

SYSTEM = "Flowglass"
"""Who the history names for what a rule did by itself. Users' names are in lower case."""
REMEMBERED = ("revision", "state", "verdict", "owner")
UNTOUCHED = Incident.changed.is_(None)
"""A SQL condition for incidents that no analyst has acted on, except through a suppression."""
UNDISMISSED = sa.case((Incident.verdict.in_(("true positive", "undecided")), Incident.verdict))
"""An incident's verdict, or null if that says it is no attack."""


def record(change: Change, condition: sa.ColumnElement[bool], **values: Any) -> sa.ColumnElement[bool]:
    """Set values on the incidents that match, in the current transaction, and return a condition that holds for them.

    The change gets their count. One that reaches no incident is not kept.
    """
    take_lock("incidents")
    db.session.add(change)
    db.session.flush()
    before = sa.select(Incident.id, sa.literal(change.id), *(getattr(Incident, name) for name in REMEMBERED))
    db.session.execute(
        sa.insert(HistoryEntry).from_select(["incident_id", "change_id", *REMEMBERED], before.where(condition))
    )
    change.incidents = db.session.scalar(sa.select(sa.func.count()).where(HistoryEntry.change_id == change.id)) or 0
    if not change.incidents:
        db.session.delete(change)
        return sa.false()
    reached = Incident.id.in_(sa.select(HistoryEntry.incident_id).filter_by(change_id=change.id))
    changed(sa.update(Incident).where(reached).values(**values, revision=Incident.revision + 1))
    # A lead that enters the queue is no longer mere context in its case, unless that is undone.
    for states, raised in ((QUEUED, True), (("lead",), CaseMember.opens)):
        leads = sa.select(Incident.id).where(reached, Incident.lead, Incident.state.in_(states))
        changed(sa.update(CaseMember).where(CaseMember.incident_id.in_(leads)).values(raised=raised))
    return reached


def revised() -> dict[str, Any]:
    """What is also set when an analyst acts on an incident, or it is reopened."""
    seen = {"reviewed_flows": Incident.flows, "reviewed_severity": Incident.plain_severity}
    return {"changed": now(), **seen}
