"""Child processes that end with their parent, even when the parent is killed outright."""

import os
import signal
import subprocess
import sys
import threading
from typing import Any

from app.settings import Settings

_VARIABLE = "FLOWGLASS_END_WITH_PARENT"


def spawn(module: str, *arguments: object, settings: Settings, **options: Any) -> subprocess.Popen[bytes]:
    """Run one of our modules, with the same settings, in a fresh interpreter that ignores the working directory."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE,
        env=os.environ | settings.as_environment() | {_VARIABLE: "1"} | options.pop("env", {}),
        # Its own group keeps a terminal's Ctrl-C for the parent, which then stops its children in order.
        process_group=0,
        **options,
    )


def end_with_parent() -> None:
    """In a process started by `spawn`, arrange for SIGTERM when its stdin closes."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(_VARIABLE, None):
        threading.Thread(target=watch, daemon=True).start()


def stop(process: subprocess.Popen[bytes], grace: float) -> None:
    """Ask a child to end, and kill it if it has not within `grace` seconds."""
    process.terminate()
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if process.stdin:
        process.stdin.close()
