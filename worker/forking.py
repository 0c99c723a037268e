"""A fresh process for each job. It is forked from a warm one, which saves a second of imports."""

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


def begin_warming() -> None:
    _CONTEXT.set_forkserver_preload(["worker.warm"])
    forkserver.ensure_running()


def finish_warming() -> None:
    """Wait for the imports, so that no job is claimed and then left without a heartbeat."""
    first = Forked("warming", Path(tempfile.gettempdir()), int)
    first.ended(None)
    first.stop(grace=0)


class Forked:
    """A process that calls one function, and ends when this one does, even if that is killed outright."""

    def __init__(self, title: str, scratch: Path, function: Callable[..., object], *arguments: object) -> None:
        self._process = _CONTEXT.Process(target=_run, args=(title, scratch, function, arguments))
        with _TURN:
            self._process.start()

    def ended(self, seconds: float | None) -> bool:
        return bool(wait([self._process.sentinel], seconds))

    def stop(self, grace: float) -> int:
        """Ask it to end, kill it if it has not within `grace` seconds, and return its exit status."""
        for signalled, patience in ((self._process.terminate, grace), (self._process.kill, None)):
            if not self.ended(0):
                signalled()
                self.ended(patience)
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
