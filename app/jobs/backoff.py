"""Pauses background work while reading or scoring runs. Low priority alone would still slow those down."""

from time import sleep

from app.jobs.queue import queue_is_busy
from app.store.database import db

MOST_SECONDS = 20.0
POLL_SECONDS = 0.1


class PriorityBackoff:
    """Delays one piece of background work, by at most `MOST_SECONDS` in all, so that a busy site still does it."""

    def __init__(self) -> None:
        self._left = MOST_SECONDS

    def give_way(self) -> None:
        """Wait while a job of the score queue runs. It ends the current transaction."""
        while self._left > 0 and _scoring_runs():
            sleep(POLL_SECONDS)
            self._left -= POLL_SECONDS


def _scoring_runs() -> bool:
    busy = queue_is_busy("score")
    db.session.commit()
    return busy
