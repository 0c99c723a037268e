"""Sends the messages that wait in the outbox.

A worker takes a destination for a short turn, sends its oldest messages in order, and only then marks them sent. If
the worker dies, its hold lapses and another sends them again. So a message arrives at least once.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import sqlalchemy as sa
from flask import Flask, current_app

from app.destinations import kinds
from app.destinations.messages import Message, Undelivered
from app.exports.records import LONGEST_NAME, LONGEST_TEXT, MOST_EXPLAINED, Notice, findings_of
from app.store.database import changed, db, now
from app.store.outbox import waiting_for
from app.store.tables.destinations import SENT, WAITING, Delivery, Destination

HOLD = timedelta(seconds=30)
"""How long one worker holds a destination. Sending starts only in the first half, so that it ends in time."""
TURN_SECONDS = 2
"""How long a worker sends without a break. It limits how much is sent again after a worker is killed."""
MOST_IN_A_TURN = 1_000
LONGEST_WAIT_SECONDS = 300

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
    return [~Destination.paused, *passed, waiting]


def _run_turn(app: Flask, destination_id: int, turn: int) -> None:
    with app.app_context():
        try:
            if destination := db.session.scalar(sa.select(Destination).filter_by(id=destination_id, turn=turn)):
                _take_turn(destination)
        except Exception:
            log.exception("A turn at destination %d failed, and will be tried again.", destination_id)


def _take_turn(destination: Destination) -> None:
    # After a failure, one message is enough to learn whether the receiver is back.
    most = 1 if destination.failures else MOST_IN_A_TURN
    deliveries = db.session.scalars(waiting_for(destination).limit(most)).all()
    by_id = {delivery.message_id: delivery for delivery in deliveries}
    sent, error = [], None
    try:
        messages = _prepared(destination, by_id)
        for message in kinds.send(destination, _while_held(destination, messages)):
            sent.append(by_id[message.id])
        if messages and not sent:
            raise Undelivered("Reaching the receiver took too long.")
    except Undelivered as failure:
        error = str(failure)
        log.warning("Destination %d (%r) took no more messages: %r", destination.id, destination.name, error)
    _record(destination, sent, error)


def _prepared(destination: Destination, deliveries: dict[str, Delivery]) -> list[Message]:
    """A fault here counts as a failed try, so that it is shown, and an admin can skip the message that causes it."""
    try:
        return list(_worded(destination, deliveries))
    except Exception as error:
        log.exception("The messages for destination %d could not be worded.", destination.id)
        raise Undelivered("Flowglass could not word the next message; its log says why.") from error
    finally:
        db.session.commit()


def _worded(destination: Destination, deliveries: dict[str, Delivery]) -> Iterator[Message]:
    ids = [each.incident_id for each in deliveries.values() if each.incident_id]
    findings = findings_of(ids, explained=len(ids) <= MOST_EXPLAINED)
    for message_id, each in deliveries.items():
        if each.incident_id is None:
            notice = Notice(
                each.key or "", (each.title or "")[:LONGEST_NAME], (each.text or "")[:LONGEST_TEXT], each.created
            )
            yield kinds.message(destination, message_id, notice)
        elif found := findings.get(each.incident_id):
            told = replace(found, activity=each.activity, time=each.created, is_first=each.activity == "create")
            yield kinds.message(destination, message_id, told)


def _while_held(destination: Destination, messages: Sequence[Message]) -> Iterator[Message]:
    end = time.monotonic() + TURN_SECONDS
    for message in messages:
        if time.monotonic() > end or now() > (destination.taken_until or now()) - HOLD / 2:
            return
        yield message


def _record(destination: Destination, sent: Sequence[Delivery], error: str | None) -> None:
    own = sa.update(Destination).filter_by(id=destination.id, turn=destination.turn)
    # The destination's row is locked before its deliveries, as when it is deleted.
    changed(own.values(taken_until=None))
    if sent:
        changed(own.values(sent=Destination.sent + len(sent), last_sent=now(), failures=0, error=None, retry_at=None))
        done = Delivery.id.in_([each.id for each in sent])
        changed(sa.update(Delivery).where(done).values(state=SENT, finished=now()))
        _forget_earlier(destination, [each.incident_id for each in sent if each.incident_id])
    if error:
        failures = 1 if sent else destination.failures + 1
        wait = timedelta(seconds=min(2 ** (failures - 1), LONGEST_WAIT_SECONDS))
        changed(own.values(failures=failures, error=error, retry_at=now() + wait))
    db.session.commit()


def _forget_earlier(destination: Destination, incidents: Sequence[int]) -> None:
    """Keep only an incident's latest delivery, since a live one may be sent every few seconds for days."""
    later = sa.orm.aliased(Delivery)
    outdone = sa.exists().where(
        later.incident_id == Delivery.incident_id,
        later.destination_id == Delivery.destination_id,
        later.state != WAITING,
        later.id > Delivery.id,
    )
    own = Delivery.incident_id.in_(incidents), Delivery.destination_id == destination.id, Delivery.state != WAITING
    db.session.execute(sa.delete(Delivery).where(*own, outdone), execution_options={"synchronize_session": False})
