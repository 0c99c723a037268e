"""Logs to stderr as text or JSON. Text from users or packets is escaped, so that it cannot forge a record."""

import logging
import re
import sys
import threading
from collections.abc import Collection

from pythonjsonlogger.json import JsonFormatter

from app.settings import Settings

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def start_logging(part: str, settings: Settings | None = None) -> None:
    """Send this process's records, warnings and uncaught errors to stderr."""
    settings = settings or Settings()
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(part, settings))
    logging.basicConfig(handlers=[handler], force=True)
    for package in ("app", "worker", "__main__"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, trace: logging.critical("Uncaught error.", exc_info=(kind, error, trace))
    threading.excepthook = lambda failed: logging.critical("Uncaught error in a thread.", exc_info=failed.exc_value)


def formatter(part: str, settings: Settings) -> logging.Formatter:
    return (_Json if settings.log_format == "json" else _Text)(part, settings.credentials)


def without(credentials: Collection[str], text: str) -> str:
    for credential in sorted(credentials, key=len, reverse=True):
        text = text.replace(credential, "***")
    return text


class _Text(logging.Formatter):
    """A record starts at the margin, and only a traceback, indented, takes more lines."""

    def __init__(self, part: str, credentials: Collection[str]) -> None:
        super().__init__(f"%(asctime)s {part}: %(message)s")
        self._credentials = credentials

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(without(self._credentials, super().formatMessage(record)))

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(printable, without(self._credentials, super().format(record)).split("\n")))


class _Json(JsonFormatter):
    def __init__(self, part: str, credentials: Collection[str]) -> None:
        names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
        fields = ["levelname", "name", "process", "message"]
        super().__init__(fields, rename_fields=names, static_fields={"part": part}, timestamp="time")
        self._credentials = credentials

    def process_log_record(self, log_data: dict[str, object]) -> dict[str, object]:
        # Libraries attach whole objects to their records, with settings inside.
        return {
            name: without(self._credentials, str(value)) if name in ("message", "traceback") else value
            for name, value in log_data.items()
            if name in ("time", "level", "part", "process", "logger", "message", "traceback")
        }


def printable(line: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), line)
