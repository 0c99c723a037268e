"""CSV, in which no text can run as a formula."""

import csv
import io
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from operator import attrgetter
from typing import Any

from app.exports.records import ExportedIncident, Notice
from app.web.formatting import escape_formula

_OWN = (
    *("id", "activity", "title", "family", "severity", "score", "state", "verdict", "owner", "flows", "first_seen"),
    *("last_seen", "raised", "source_count", "target_count", "sources", "targets", "ports", "pathway", "model"),
    *("origin", "reason", "note"),
)
_OF_FLOW = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol", "community_id")
COLUMNS = (*_OWN, "technique", *_OF_FLOW, "time", "domains", "indicators", "next_step", "case")
HEADING = ",".join(COLUMNS) + "\n"
_own, _of_flow = attrgetter(*_OWN), attrgetter(*_OF_FLOW)


def finding(found: ExportedIncident, zone: tzinfo = UTC) -> str:
    cells = [*_own(found), found.hint and found.hint.technique, *_of_flow(found.flow), found.time]
    cells += [found.domains, found.indicators, found.next_step, found.case]
    return _row(cell.astimezone(zone) if type(cell) is datetime else cell for cell in cells)


def notice(told: Notice) -> str:
    cells = {"activity": "notice", "title": told.title, "raised": told.time, "reason": told.text, "time": told.time}
    return _row(map(cells.get, COLUMNS))


def _row(cells: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, cells))
    return text.getvalue().removesuffix("\r\n")


def _cell(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return escape_formula(value)
    return (
        escape_formula(" ".join(map(str, value))) if kind is list else value.isoformat() if kind is datetime else value
    )
