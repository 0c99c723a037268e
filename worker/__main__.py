"""A Celery worker, whose threads each supervise one job's process."""

import logging
import threading
import warnings

from celery import signals
from celery.exceptions import SecurityWarning

from app.jobs.kinds import LANES
from app.jobs.queue import RUN_JOB, celery_app
from app.lifeline import end_with_parent
from app.settings import Settings
from app.store.database import migrate, store_app
from worker.chores import start_chores
from worker.supervisor import Supervisor
from worker.sweeper import sweep_until


def main() -> None:
    end_with_parent()
    logging.basicConfig(format="%(asctime)s worker: %(message)s")
    # Celery warns against root because of pickled messages. Ours are JSON, and hold only a job's id.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app = store_app(Settings())
    with app.app_context():
        migrate()
        celery = celery_app()
    stopping = threading.Event()
    supervisor = Supervisor(stopping)

    @celery.task(name=RUN_JOB)
    def run_job(job_id: int) -> None:
        with app.app_context():
            supervisor.run(job_id)

    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    sweeper = threading.Thread(target=sweep_until, args=(app, stopping))
    sweeper.start()
    chores = start_chores(app, stopping)
    try:
        # One thread more than there are slots, so that a message is always taken at once.
        celery.Worker(
            pool_cls="threads", concurrency=sum(LANES.values()) + 1, quiet=True, redirect_stdouts=False
        ).start()
    finally:
        stopping.set()
        for thread in (sweeper, *chores):
            thread.join()


if __name__ == "__main__":
    main()
