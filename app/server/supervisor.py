"""`flowglass serve`: gunicorn and a worker as child processes, each restarted if it dies."""

import errno
import gc
import logging
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from app.processes import children as subprocesses
from app.processes.logs import start_logging
from app.settings import Settings
from ml.errors import InputError

GUNICORN_WORKER = "app.server.gunicorn_worker.WebWorker"
THREADS = 16
GRACE_SECONDS = 3

log = logging.getLogger(__name__)


def serve(
    settings: Settings, host: str, port: int, *, demo: bool, worker: bool = True, announce: Callable[[str], None]
) -> None:
    from app.accounts.settings import ProxySettings
    from app.accounts.users import first_admin_path
    from app.jobs.actions import request_demo
    from app.store import site
    from app.store.database import db, migrate, store_app

    start_logging("serve", settings)
    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    with store_app(settings).app_context():
        migrate()
        site.set_preference("listening", [address, port])
        db.session.commit()
        if demo:
            request_demo("flowglass serve")
        first_admin = first_admin_path()

    # A name given with --host is the one in the link that is printed below.
    named = (
        {"FLOWGLASS_HOSTS": ",".join([*ProxySettings().own_names, host])} if host != address and ":" not in host else {}
    )
    starters = {
        "web server": lambda: subprocesses.spawn(
            __name__, listener.fileno(), settings=settings, pass_fds=[listener.fileno()], env=named
        ),
    }
    if worker:
        starters["worker"] = lambda: subprocesses.spawn("worker", settings=settings)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    children = {name: start() for name, start in starters.items()}
    shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{shown}]' if ':' in shown else shown}:{port}"
    announce(f"Flowglass keeps its data in {settings.data_dir}")
    announce(f"Make the first admin at {url}{first_admin}" if first_admin else f"Sign in at {url}/")
    try:
        while not stopping.wait(1):
            for name, child in children.items():
                if child.poll() is not None:
                    log.warning("The %s ended with status %d; starting it again.", name, child.returncode)
                    subprocesses.stop(child, grace=0)
                    children[name] = starters[name]()
    finally:
        for child in children.values():
            child.terminate()
        for child in children.values():
            # A worker gives its sensors up to 40 s to store their backlogs.
            subprocesses.stop(child, grace=42)


def _listen(host: str, port: int) -> socket.socket:
    """The web server of a `serve` that was killed holds the port until its last requests have ended."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    deadline = time.monotonic() + GRACE_SECONDS + 1
    while True:
        try:
            return socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                problem = f"Cannot listen on {host} port {port} ({error.strerror})"
                raise InputError(f"{problem}; try --host or --port.") from error
        time.sleep(0.1)


def _run_gunicorn(descriptor: str) -> None:
    from gunicorn.app.base import BaseApplication

    settings = Settings()
    options = {
        "bind": f"fd://{descriptor}",
        "workers": settings.web_processes,
        "worker_class": GUNICORN_WORKER,
        "threads": THREADS,
        "graceful_timeout": GRACE_SECONDS,
        # On a busy machine, the imports alone can outlast the default.
        "timeout": 120,
        "loglevel": "warning",
        "proc_name": "flowglass",
        "control_socket_disable": True,
        "on_starting": lambda _: _adopt_log("gunicorn.error"),
    }

    class Server(BaseApplication):
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return web_app()

    subprocesses.end_with_parent()
    start_logging("web", settings)
    Server().run()


def web_app() -> Any:
    """The app of one web process, which also monitors the workers."""
    from app.operations.health import start_watching
    from app.server.factory import create_app

    app = create_app()
    # What the imports made never becomes garbage, and scanning it again and again took over a third of an export.
    gc.freeze()
    start_watching(app)
    return app


def _adopt_log(name: str) -> None:
    logging.getLogger(name).handlers.clear()
    logging.getLogger(name).propagate = True


if __name__ == "__main__":
    _run_gunicorn(sys.argv[1])
