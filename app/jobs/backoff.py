"""Work that nobody waits for stands aside for reading and scoring. At a low priority it would still slow them."""

from time import sleep

import sqlalchemy as sa

from app.jobs.queue import in_lane
from app.store.database import db
from app.store.tables import Job

MOST_SECONDS = 20.0
POLL_SECONDS = 0.1


class PriorityBackoff:
    """Delays one piece of background work, by at most `MOST_SECONDS` in all, so that a busy site still does it."""

    def __init__(self) -> None:
        self._left = MOST_SECONDS

    def give_way(self) -> None:
        """Wait while a quick job runs. It ends the current transaction."""
        while self._left > 0 and _quick_job_runs():
            sleep(POLL_SECONDS)
            self._left -= POLL_SECONDS


def _quick_job_runs() -> bool:
    running = db.session.scalar(sa.select(sa.exists().where(Job.state == "running", in_lane("quick"))))
    db.session.commit()
    return bool(running)
