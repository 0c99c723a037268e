"""A worker takes a task from the broker only when it has a free slot for that queue.

Celery limits a worker as a whole, so waiting training jobs could fill it. With a limit for each queue they stay in the
broker, where any worker can take them. The two classes here apply that limit to Redis and to the embedded broker.
"""

import threading
from collections.abc import Iterable
from queue import Empty
from typing import Any

import sqlalchemy as sa
from celery import Celery, signals
from celery.worker.state import maybe_shutdown
from kombu.transport import sqlalchemy
from kombu.utils.scheduling import round_robin_cycle

from app.jobs.kinds import PIECES, QUEUES

stopping = threading.Event()
_running: dict[str, str] = {}
"""Each task's queue, by task id. Celery's own list is emptied when the broker restarts."""


def with_room(queues: Iterable[str]) -> list[str]:
    """The queues with a free slot, whole jobs first. A piece is taken only when its queue is idle."""
    busy = [queue.removesuffix(PIECES) for queue in _running.copy().values()]
    free = [queue for queue in queues if busy.count(queue.removesuffix(PIECES)) < QUEUES.get(queue, 1)]
    return [] if stopping.is_set() else sorted(free, key=lambda queue: queue.endswith(PIECES))


def limit_to_free_slots(celery: Celery, *, redis: bool) -> None:
    def take(request: Any, **_: Any) -> None:
        _running[request.id] = request.delivery_info["routing_key"]

    signals.task_received.connect(take, weak=False)
    signals.task_postrun.connect(lambda task_id, **_: _running.pop(task_id, None), weak=False)
    if redis:
        # A read that is under way does not include a queue whose slot has since come free, so reads are short.
        celery.conf.broker_transport_options |= {"queue_order_strategy": RedisQueueOrder, "polling_interval": 0.05}
    else:
        celery.conf.broker_read_url = celery.conf.broker_url.removeprefix("sqla+")
        celery.conf.broker_transport = f"{__name__}:EmbeddedTransport"


class RedisQueueOrder(round_robin_cycle):
    def consume(self, n: int) -> list[str]:
        # With nothing to read, Celery would sleep for a second.
        return with_room(self.items) or ["unused"]


class EmbeddedTransport(sqlalchemy.Transport):
    polling_interval = 0.05
    # Workers that start together may both try to add a queue. The loser connects again.
    connection_errors: Any = (sa.exc.DatabaseError,)

    class Channel(sqlalchemy.Channel):
        def _get_many(self, queues: list[str], timeout: float | None = None) -> None:
            maybe_shutdown()
            waiting = "SELECT name FROM kombu_queue WHERE id IN (SELECT queue_id FROM kombu_message WHERE visible)"
            for queue in with_room(set(queues).intersection(self.session.scalars(sa.text(waiting)).all())):
                # Kombu only hides the messages that have been taken.
                self.session.execute(sa.text("DELETE FROM kombu_message WHERE NOT visible"))
                self.session.commit()
                return self._get_and_deliver(queue, self.connection._deliver)
            raise Empty
