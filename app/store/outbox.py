"""What waits to be sent. A delivery is queued in the transaction that makes the change, so neither exists alone."""

from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from app.store.database import UtcTime, changed, db, now, take_lock
from app.store.site import audit
from app.store.tables import Incident
from app.store.tables.destinations import SKIPPED, WAITING, Delivery, Destination
from ml.errors import InputError


def announce(incidents: sa.ColumnElement[bool], activity: str) -> None:
    """In the current transaction, queue deliveries of the incidents that match: create, update or close.

    A destination's filter decides which incidents it is told of. From then on it gets every change to them.
    """
    for destination in _held():
        wanted = Incident.severity >= destination.least_severity
        is_new = Incident.created >= destination.created
        if activity == "update":
            # Routine changes to an incident that ended before the destination was added are not sent.
            wanted &= is_new | (Incident.last_seen >= destination.created) | (Incident.state == "escalated")
        elif activity == "close":
            # Closing raises no alert, except for a confirmed attack that the budget or a suppression had kept back.
            wanted &= is_new & (Incident.verdict == "true positive")
        _queue(destination, incidents, wanted, activity)


def notify(key: str, title: str, text: str) -> None:
    """In the current transaction, queue a notice about Flowglass's own health. A repeated `key` adds nothing."""
    told = sa.exists().where(Delivery.destination_id == Destination.id, Delivery.key == key)
    if _held(Destination.notices, ~told):
        take_lock("notices")
        for destination in _held(Destination.notices, ~told):
            db.session.add(Delivery(destination=destination, activity="notice", key=key, title=title, text=text))


def send_now(incident: Incident, destination_id: int, user: str) -> None:
    """Queue an incident whatever the destination's filter says, and cut short any wait after a failure."""
    for destination in _held(Destination.id == destination_id):
        _queue(destination, Incident.id == incident.id, sa.true(), "close" if incident.state == "closed" else "update")
        audit(user, f"sent incident {incident.id} to a destination", destination.name)
        db.session.commit()
        return retry(destination)
    raise InputError("That destination does not exist; it may have been deleted.")


def retry(destination: Destination) -> None:
    destination.retry_at = None
    db.session.commit()


def skip(delivery: Delivery, user: str) -> None:
    """Give up a message that the receiver will never take, so that those behind it can go."""
    if not changed(sa.update(Delivery).filter_by(id=delivery.id, state=WAITING).values(state=SKIPPED, finished=now())):
        raise InputError("That message is no longer waiting.")
    audit(user, f"skipped message {delivery.id} of a destination", delivery.destination.name)
    db.session.commit()
    retry(delivery.destination)


def waiting_for(destination: Destination) -> sa.Select[Delivery]:
    return sa.select(Delivery).filter_by(destination_id=destination.id, state=WAITING).order_by(Delivery.id)


def backlogs() -> dict[int, int]:
    """How many messages wait for each destination, by its id."""
    count = sa.select(sa.func.count()).where(Delivery.destination_id == Destination.id, Delivery.state == WAITING)
    return dict(db.session.execute(sa.select(Destination.id, count.scalar_subquery())).all())


def deliveries_of(incident: Incident) -> list[tuple[Destination, Delivery | None]]:
    """Every destination, with the incident's latest delivery to it."""
    own = sa.select(Delivery).filter_by(incident_id=incident.id).order_by(Delivery.id)
    latest = {delivery.destination_id: delivery for delivery in db.session.scalars(own)}
    return [(each, latest.get(each.id)) for each in db.session.scalars(sa.select(Destination).order_by(Destination.id))]


def _held(*conditions: sa.SQLColumnExpression[bool]) -> Sequence[Destination]:
    """Matching destinations, locked against deletion until the transaction ends."""
    query = sa.select(Destination).where(*conditions).order_by(Destination.id)
    return db.session.scalars(query.with_for_update(read=True, key_share=True)).all()


def _queue(
    destination: Destination, incidents: sa.ColumnElement[bool], wanted: sa.ColumnElement[bool], activity: str
) -> None:
    own = Delivery.destination_id == destination.id
    known = sa.exists().where(own, Delivery.incident_id == Incident.id)
    matching = sa.select(Incident.id).where(incidents)
    if activity == "close":
        replaced, steps = ["update", "close"], {"create": wanted & ~known, "close": known}
    else:
        replaced, steps = ["update"], {"update": known, "create": wanted & ~known}
    # A waiting message is replaced and never reused, since a worker may have worded it already. Passing over locked
    # rows means never waiting for a worker that waits for this transaction.
    outdated = sa.select(Delivery.id).where(own, Delivery.state == WAITING, Delivery.activity.in_(replaced))
    outdated = outdated.where(Delivery.incident_id.in_(matching)).with_for_update(skip_locked=True)
    db.session.execute(
        sa.delete(Delivery).where(Delivery.id.in_(outdated)), execution_options={"synchronize_session": False}
    )
    time = now()
    for step, condition in steps.items():
        # Some formats count in milliseconds, and a receiver must be able to sort a close after its create.
        moment = time - timedelta(milliseconds=1 if step == "create" and activity == "close" else 0)
        values = sa.literal(destination.id), sa.literal(step), sa.literal(WAITING), sa.literal(moment, UtcTime)
        rows = matching.add_columns(*values).where(condition).order_by(Incident.id)
        columns = ["incident_id", "destination_id", "activity", "state", "created"]
        db.session.execute(sa.insert(Delivery).from_select(columns, rows))
