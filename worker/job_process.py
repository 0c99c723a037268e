"""A fresh process for each job. It is forked from a server that has done the imports, which saves a second."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing import forkserver
from multiprocessing.connection import wait
from pathlib import Path

from setproctitle import setproctitle

_CONTEXT = multiprocessing.get_context("forkserver")
# Starting one process polls all the others, and a status can be read only once.
_TURN = threading.Lock()


def start_fork_server() -> None:
    _CONTEXT.set_forkserver_preload(["worker.preload"])
    forkserver.ensure_running()


def wait_for_fork_server() -> None:
    """Wait for the imports, so that no job is claimed and then left without a heartbeat."""
    first = JobProcess("preloading", Path(tempfile.gettempdir()), int)
    first.ended(None)
    first.stop(grace=0)


class JobProcess:
    """A process that calls one function, and ends when this one does, even if that is killed outright."""

    def __init__(self, title: str, scratch: Path, function: Callable[..., object], *arguments: object) -> None:
        self._process = _CONTEXT.Process(target=_run, args=(title, scratch, function, arguments))
        with _TURN:
            self._process.start()

    def ended(self, seconds: float | None) -> bool:
        return bool(wait([self._process.sentinel], seconds))

    def stop(self, grace: float) -> int:
        """Ask it to end, kill it if it has not within `grace` seconds, and return its exit status."""
        for send_signal, seconds in ((self._process.terminate, grace), (self._process.kill, None)):
            if not self.ended(0):
                send_signal()
                self.ended(seconds)
        with _TURN:
            self._process.join()
            status = self._process.exitcode
            self._process.close()
        return status or 0


def _run(title: str, scratch: Path, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    # Its own group keeps a terminal's Ctrl-C for the worker, which then hands its jobs back.
    os.setpgid(0, 0)
    setproctitle(f"flowglass {title}")
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    threading.Thread(target=end_with_parent, daemon=True).start()
    function(*arguments)
