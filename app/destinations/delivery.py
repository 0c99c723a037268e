"""Sends the messages that wait in the outbox.

A worker takes a destination for a short turn, sends its oldest messages in order, and only then marks them sent. If
the worker dies, its hold lapses and another sends them again. So a message arrives at least once.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import sqlalchemy as sa
from flask import Flask, current_app

from app.destinations import digests, kinds, paging
from app.destinations.messages import Message, MessageRefused, SenderRefused, Undelivered
from app.exports.records import LONGEST_NAME, LONGEST_TEXT, MOST_EXPLAINED, ExportedIncident, Notice, findings_of
from app.store.database import changed, db, now
from app.store.outbox import waiting_for
from app.store.tables.destinations import NEVER, REFUSED, RESOLVE, SENT, SKIPPED, WAITING, Delivery, Destination

HOLD = timedelta(seconds=30)
"""How long one worker holds a destination. Sending starts only in the first half, so that it ends in time."""
TURN_SECONDS = 2
"""How long a worker sends without a break. It limits how much is sent again after a worker is killed."""
MOST_IN_A_TURN = 1_000
LONGEST_WAIT_SECONDS = 300
MOST_REFUSED_TRIES = 300
"""About a day of tries, since a proxy may answer 403 or 404 while the receiver behind it is being repaired."""
GATHER, BETWEEN_DIGESTS = timedelta(seconds=10), timedelta(minutes=1)
"""A message for people waits for the rest of its burst, and for some time after the one before."""
MOST_IN_A_DIGEST = 10_000

Outgoing = dict[Message, list[Delivery]]
"""Messages in order, each with the deliveries that it stands for."""

log = logging.getLogger(__name__)


def deliver() -> list[threading.Thread]:
    """Start a turn for each destination that is due. Each has a thread, so that a slow one delays no other."""
    app, threads = current_app._get_current_object(), []  # type: ignore[attr-defined]
    for destination_id in db.session.scalars(sa.select(Destination.id).where(*_due())).all():
        take = sa.update(Destination).where(Destination.id == destination_id, *_due())
        take = take.values(turn=Destination.turn + 1, taken_until=now() + HOLD)
        turn = db.session.scalar(take.returning(Destination.turn), execution_options={"synchronize_session": False})
        db.session.commit()
        if turn:
            threads.append(threading.Thread(target=_run_turn, args=(app, destination_id, turn), daemon=False))
            threads[-1].start()
    return threads


def _due() -> list[sa.ColumnElement[bool]]:
    passed = [time.is_(None) | (time <= now()) for time in (Destination.taken_until, Destination.retry_at)]
    waiting = sa.exists().where(Delivery.destination_id == Destination.id, Delivery.state == WAITING)
    rested = Destination.last_sent.is_(None) | (Destination.last_sent <= now() - BETWEEN_DIGESTS)
    gathered = rested & waiting.where(Delivery.created <= now() - GATHER)
    return [~Destination.paused, *passed, waiting, Destination.kind.not_in(kinds.FOR_PEOPLE) | gathered]


def _run_turn(app: Flask, destination_id: int, turn: int) -> None:
    with app.app_context():
        try:
            if destination := db.session.scalar(sa.select(Destination).filter_by(id=destination_id, turn=turn)):
                _take_turn(destination)
        except Exception:
            log.exception("A turn at destination %d failed, and will be tried again.", destination_id)


def _take_turn(destination: Destination) -> None:
    outgoing: Outgoing = {}
    sent, failure = [], None
    try:
        outgoing = _prepared(destination)
        for message in kinds.send(destination, _while_held(destination, list(outgoing))) if outgoing else ():
            sent.append(outgoing.pop(message))
        if outgoing and not sent:
            raise Undelivered("Reaching the receiver took too long.")
    except Undelivered as error:
        failure = error
        log.warning("Destination %d (%r) took no more messages: %r", destination.id, destination.name, str(error))
    _record(destination, sent, failure, next(iter(outgoing.values()), []))


def _prepared(destination: Destination) -> Outgoing:
    """A fault here counts as a failed try, so that it is shown, and an admin can skip the message that causes it."""
    try:
        if destination.kind in kinds.FOR_PEOPLE:
            return _digest(destination) | _resolutions(destination)
        # After a failure, one message is enough to learn whether the receiver is back.
        subjects = _subjects(destination, 1 if destination.failures else MOST_IN_A_TURN)
        return {kinds.message(destination, each.message_id, about): [each] for each, about in subjects}
    except Exception as error:
        log.exception("The messages for destination %d could not be worded.", destination.id)
        raise Undelivered("Flowglass could not word the next message; its log says why.") from error
    finally:
        db.session.commit()


def _subjects(destination: Destination, most: int) -> Iterator[tuple[Delivery, ExportedIncident | Notice]]:
    deliveries = db.session.scalars(waiting_for(destination).where(Delivery.activity != RESOLVE).limit(most)).all()
    ids = [each.incident_id for each in deliveries if each.incident_id]
    findings = findings_of(ids, explained=len(ids) <= MOST_EXPLAINED)
    for each in deliveries:
        if each.incident_id is None:
            title, text = (each.title or "")[:LONGEST_NAME], (each.text or "")[:LONGEST_TEXT]
            yield each, Notice(each.key or "", title, text, each.created)
        elif found := findings.get(each.incident_id):
            yield each, replace(found, activity=each.activity, time=each.created, is_first=each.activity == "create")


def _digest(destination: Destination) -> Outgoing:
    """One message for all that waits. It leaves out what people know, and pages nobody for a closed incident."""
    waiting = list(_subjects(destination, MOST_IN_A_DIGEST))
    earlier = sa.select(Delivery.incident_id, Delivery.told_status).filter_by(destination_id=destination.id, state=SENT)
    earlier = earlier.where(Delivery.incident_id.in_({each.incident_id for each, _ in waiting}))
    known = dict(db.session.execute(earlier.order_by(Delivery.id)).all())
    subjects: dict[int | str, ExportedIncident | Notice] = {}
    groups: dict[str, list[Delivery]] = defaultdict(list)
    repeated, unpaged = [], []
    for each, about in waiting:
        if isinstance(about, Notice):
            subjects[about.key] = about
            groups[""].append(each)
        elif destination.kind == "pager" and (about.state == "closed" or about.activity == "close"):
            unpaged.append(each)
        elif known.get(about.id) == digests.status(about):
            repeated.append(each)
        else:
            subjects[about.id] = about
            groups[digests.status(about)].append(each)
    db.session.execute(sa.delete(Delivery).where(_among(repeated)), execution_options={"synchronize_session": False})
    changed(sa.update(Delivery).where(_among(unpaged)).values(state=SKIPPED, finished=now()))
    if unpaged:
        paging.queue_resolutions(destination, {each.incident_id for each in unpaged})
    for status, group in groups.items():
        changed(sa.update(Delivery).where(_among(group)).values(told_status=status))
    if not (told := [each for group in groups.values() for each in group]):
        return {}
    # A digest that has grown since a failed try needs a new id, or a receiver would drop it as a repeat.
    message_id = max(told, key=lambda each: each.id).message_id
    if paging.can_resolve(destination):
        changed(sa.update(Delivery).where(_among(told)).values(page_key=message_id))
    return {digests.message(message_id, list(subjects.values()), kinds.FOR_PEOPLE[destination.kind].longest): told}


def _resolutions(destination: Destination) -> Outgoing:
    waiting = db.session.scalars(waiting_for(destination).filter_by(activity=RESOLVE).limit(MOST_IN_A_TURN))
    return {Message(each.text or "", "low", "Resolved", each.created, resolves=True): [each] for each in waiting}


def _among(deliveries: Sequence[Delivery]) -> sa.ColumnElement[bool]:
    return Delivery.id.in_([each.id for each in deliveries])


def _while_held(destination: Destination, messages: Sequence[Message]) -> Iterator[Message]:
    end = time.monotonic() + TURN_SECONDS
    for message in messages:
        if time.monotonic() > end or now() > (destination.taken_until or now()) - HOLD / 2:
            return
        yield message


def _record(
    destination: Destination, sent: Sequence[list[Delivery]], failure: Undelivered | None, failed: Sequence[Delivery]
) -> None:
    own = sa.update(Destination).filter_by(id=destination.id, turn=destination.turn)
    # The destination's row is locked before its deliveries, as when it is deleted.
    changed(own.values(taken_until=None))
    if sent:
        changed(own.values(sent=Destination.sent + len(sent), last_sent=now(), failures=0, error=None, retry_at=None))
        _finish(destination, [each for deliveries in sent for each in deliveries], SENT)
    if failure:
        failures = 1 if sent else destination.failures + 1
        retry_at = now() + timedelta(seconds=min(2 ** (failures - 1), LONGEST_WAIT_SECONDS))
        if isinstance(failure, MessageRefused):
            _finish(destination, failed, REFUSED, str(failure))
            retry_at = now() + BETWEEN_DIGESTS * (destination.kind in kinds.FOR_PEOPLE)
        elif isinstance(failure, SenderRefused) and failures >= MOST_REFUSED_TRIES:
            retry_at = NEVER
        changed(own.values(failures=failures, error=str(failure), retry_at=retry_at))
    db.session.commit()


def _finish(destination: Destination, deliveries: Sequence[Delivery], state: str, refusal: str | None = None) -> None:
    changed(sa.update(Delivery).where(_among(deliveries)).values(state=state, finished=now(), refusal=refusal))
    _forget_earlier(destination, [each.incident_id for each in deliveries if each.incident_id])


def _forget_earlier(destination: Destination, incidents: Sequence[int]) -> None:
    """Keep only an incident's latest delivery, since a live one may be sent every few seconds for days."""
    later = sa.orm.aliased(Delivery)
    outdone: sa.ColumnElement[bool] = sa.exists().where(
        later.incident_id == Delivery.incident_id,
        later.destination_id == Delivery.destination_id,
        later.state != WAITING,
        later.id > Delivery.id,
    )
    own = Delivery.incident_id.in_(incidents), Delivery.destination_id == destination.id, Delivery.state != WAITING
    # Only the first message raises an alert, so a refused one is kept for sending again.
    outdone &= (Delivery.state != REFUSED) | (Delivery.activity != "create")
    outdone &= Delivery.page_key.is_(None)
    db.session.execute(sa.delete(Delivery).where(*own, outdone), execution_options={"synchronize_session": False})
