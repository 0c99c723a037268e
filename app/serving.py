"""`flowglass serve`: gunicorn and a worker as child processes, each restarted if it dies."""

import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from app import lifeline
from app.settings import Settings
from ml.errors import InputError

THREADS = 16


def serve(settings: Settings, host: str, port: int, *, demo: bool, announce: Callable[[str], None]) -> None:
    from app.accounts.users import first_admin_path
    from app.dashboard.demo import request_demo
    from app.store import site
    from app.store.database import db, migrate, store_app

    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port} ({error.strerror}); try --host or --port.") from error
    address, port = listener.getsockname()[:2]
    with store_app(settings).app_context():
        migrate()
        site.prefer("listening", [address, port])
        db.session.commit()
        if demo:
            request_demo("flowglass serve")
        first_admin = first_admin_path()

    starters = {
        "web server": lambda: lifeline.spawn(
            __name__, listener.fileno(), settings=settings, pass_fds=[listener.fileno()]
        ),
        "worker": lambda: lifeline.spawn("worker", settings=settings),
    }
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
                    announce(f"The {name} ended with status {child.returncode}; starting it again.")
                    lifeline.stop(child, grace=0)
                    children[name] = starters[name]()
    finally:
        for child in children.values():
            child.terminate()
        for child in children.values():
            lifeline.stop(child, grace=15)


def _run_gunicorn(descriptor: str) -> None:
    from gunicorn.app.base import BaseApplication

    class Server(BaseApplication):
        def load_config(self) -> None:
            # Threads stream an upload of any length, where a sync worker would time out.
            options = {"worker_class": "gthread", "threads": THREADS, "graceful_timeout": 3, "loglevel": "warning"}
            for name, value in {**options, "bind": f"fd://{descriptor}", "control_socket_disable": True}.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            from app.factory import create_app

            return create_app()

    lifeline.end_with_parent()
    Server().run()


if __name__ == "__main__":
    _run_gunicorn(sys.argv[1])
