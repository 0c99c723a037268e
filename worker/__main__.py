"""A Celery worker. A message only makes it look at SQL sooner than its next sweep would."""

import signal
import sys
import threading
import warnings

from celery import signals
from celery.exceptions import SecurityWarning

from app.jobs.queue import RUN_JOB, celery_app
from app.logs import start_logging
from app.settings import Settings
from app.store.database import migrate, store_app
from app.subprocesses import end_with_parent
from ml.errors import InputError
from worker.job_process import start_fork_server, wait_for_fork_server
from worker.periodic import start_periodic_work
from worker.supervisor import Supervisor
from worker.sweeper import Sweeper


def main() -> None:
    end_with_parent()
    start_logging("worker")
    start_fork_server()
    # Celery warns against root because of pickled messages. Ours are JSON, and hold only a job's id.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app = store_app(Settings())
    with app.app_context():
        migrate()
        celery = celery_app()
    wait_for_fork_server()
    stopping = threading.Event()
    supervisor = Supervisor(app, stopping)
    threads = [threading.Thread(target=Sweeper(supervisor).run, args=(app, stopping))]

    @celery.task(name=RUN_JOB)
    def run_job(job_id: int) -> None:
        with app.app_context():
            supervisor.fill()

    # With a receiver here, Celery leaves the log as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    worker = celery.Worker(pool_cls="threads", concurrency=1, quiet=True, redirect_stdouts=False)
    # Until Celery handles it, SIGTERM must unwind this function, so that jobs are handed back.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        threads[0].start()
        threads += start_periodic_work(app, stopping)
        worker.start()
    finally:
        stopping.set()
        for thread in threads:
            thread.join()
        supervisor.join()
    sys.exit(worker.exitcode)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")
