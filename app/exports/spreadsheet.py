"""CSV, in which no text can run as a formula."""

import csv
import io
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from app.exports.findings import Finding, Notice

_OWN = (
    *("id", "activity", "title", "family", "severity", "score", "state", "verdict", "owner", "flows", "first_seen"),
    *("last_seen", "raised", "source_count", "target_count", "sources", "targets", "ports", "pathway", "model"),
    *("origin", "reason", "note"),
)
_OF_FLOW = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol", "community_id")
COLUMNS = (*_OWN, "technique", *_OF_FLOW)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


def inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def finding(found: Finding) -> str:
    own, flow = (getattr(found, name) for name in _OWN), (getattr(found.flow, name) for name in _OF_FLOW)
    return _row([*own, found.hint and found.hint.technique, *flow])


def notice(told: Notice) -> str:
    return _row(map({"activity": "notice", "title": told.title, "raised": told.time, "reason": told.text}.get, COLUMNS))


def _row(cells: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, cells))
    return text.getvalue().removesuffix("\r\n")


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " ".join(map(str, value))
    return value.isoformat() if isinstance(value, datetime) else inert(value) if isinstance(value, str) else value
