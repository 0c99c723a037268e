"""A Celery worker for the queues named as arguments, or for all."""

import os
import signal
import socket
import sys
import threading
import warnings

from celery import signals
from celery.exceptions import SecurityWarning

from app.jobs.kinds import PIECES, QUEUES
from app.processes.children import end_with_parent
from app.processes.logs import start_logging
from app.settings import Settings
from app.store.database import migrate, store_app
from ml.errors import InputError
from worker.job_process import start_fork_server, wait_for_fork_server
from worker.periodic import periodic_threads
from worker.slots import limit_to_free_slots, stopping
from worker.sweeper import Sweeper
from worker.tasks import app as celery


def main(queues: list[str]) -> None:
    end_with_parent()
    start_logging("worker")
    start_fork_server()
    # Celery warns against root because of pickled messages. Ours are JSON.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    celery.flask_app = app = store_app(settings := Settings())
    with app.app_context():
        migrate()
    wait_for_fork_server()
    # With a receiver here, Celery leaves the log as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    # Celery batches events without a lock, so those of a quick task would not all reach Flower.
    signals.task_received.connect(lambda sender, **_: setattr(sender.event_dispatcher, "buffer_group", ()), weak=False)
    limit_to_free_slots(celery, redis=bool(settings.broker_url))
    worker = celery.Worker(
        hostname=f"flowglass-{os.getpid()}@{socket.gethostname()}",
        queues=[queue + suffix for queue in queues for suffix in ("", PIECES)],
        concurrency=sum(QUEUES[queue] for queue in queues),
        quiet=True,
        without_mingle=True,
        without_gossip=True,
    )
    threads = [threading.Thread(target=Sweeper(queues).run, args=(app,)), *periodic_threads(app)]
    # Until Celery handles it, SIGTERM must unwind this function, so that the threads end.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        for thread in threads:
            thread.start()
        worker.start()
    finally:
        stopping.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
    sys.exit(worker.exitcode)


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or list(QUEUES))
    except InputError as error:
        sys.exit(f"Error: {error}")
