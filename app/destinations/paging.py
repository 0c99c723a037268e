"""Resolves a page once every incident that it told of has been closed."""

from collections.abc import Collection

import sqlalchemy as sa

from app.store.database import changed, db
from app.store.tables import Incident
from app.store.tables.destinations import RESOLVE, Delivery, Destination
from app.store.tables.incidents import QUEUED


def can_resolve(destination: Destination) -> bool:
    return destination.kind == "pager" and destination.address == "PagerDuty"


def queue_resolutions(destination: Destination, closed: Collection[int | None]) -> None:
    """In the current transaction, for the pages that these incidents end. One with a notice is left to a person."""
    own = Delivery.destination_id == destination.id
    told = sa.select(Delivery.page_key).where(own, Delivery.incident_id.in_(closed), Delivery.page_key.is_not(None))
    keys = set(db.session.scalars(told))
    unfinished = Delivery.incident_id.is_(None) | Incident.state.in_((*QUEUED, "held"))
    remaining = sa.select(Delivery.page_key).outerjoin(Incident).where(own, Delivery.page_key.in_(keys), unfinished)
    for key in sorted(keys - set(db.session.scalars(remaining)), key=str):
        # An incident that returns after this is paged again.
        changed(sa.update(Delivery).where(own, Delivery.page_key == key).values(page_key=None, told_status=None))
        db.session.add(Delivery(destination=destination, activity=RESOLVE, text=key, title="Resolve a page"))
