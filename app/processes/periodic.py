"""Work that a process repeats for as long as it runs, whatever fails."""

import logging
import threading
from collections.abc import Callable

from flask import Flask

log = logging.getLogger(__name__)


def repeat(
    app: Flask, stopping: threading.Event, work: Callable[[], object], seconds: float, *, at_once: bool = False
) -> None:
    """Wait `seconds` before each run or, with `at_once`, before each but the first."""
    failure, pause = None, 0 if at_once else seconds
    while not stopping.wait(pause):
        pause = seconds
        with app.app_context():
            try:
                work()
                failure = None
            except Exception as error:
                # While the database is away, every run fails alike.
                if type(error) is not failure:
                    log.exception("%s failed, and will be tried again.", work.__name__.lstrip("_"))
                failure = type(error)
