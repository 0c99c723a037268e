"""Brings a live incident back to the queue once it is no longer the one that an analyst closed."""

from datetime import timedelta

import sqlalchemy as sa

from app.store import incident_history
from app.store.database import now
from app.store.outbox import announce
from app.store.tables import Change, Incident

TIME_TO_CONTAIN = timedelta(minutes=10)
"""An attack that ends this soon after it was closed stays closed."""


def outgrown() -> sa.ColumnElement[bool]:
    """Holds for a closed incident that has become more severe, or is an attack that has since doubled.

    Doubling makes an endless attack return ever more seldom. Traffic that was judged harmless is expected to go on.
    """
    worse = Incident.plain_severity > Incident.reviewed_severity
    attack = Incident.verdict.is_(None) | Incident.verdict.in_(("true positive", "undecided"))
    doubled = (Incident.flows > 0) & (Incident.flows >= 2 * Incident.reviewed_flows)
    doubled &= Incident.changed < now() - TIME_TO_CONTAIN
    return (Incident.state == "closed") & (worse | (attack & doubled))


def reopen(incidents: sa.ColumnElement[bool]) -> None:
    """They keep their verdict and their owner."""
    note = "It has become more severe, or its flows have doubled, since it was closed."
    change = Change(user=incident_history.SYSTEM, action="reopened", note=note)
    announce(incident_history.record(change, incidents, state="open", **incident_history.revised()), "update")
