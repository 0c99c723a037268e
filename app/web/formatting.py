"""How numbers, times and names read on a page."""

import math
import re
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from flask import Flask, has_request_context, request, url_for
from flask_login import current_user
from markupsafe import Markup, escape

from app.option_fields import fields_of
from app.store.database import now
from app.store.tables import Dataset, Job, Run, StoredModel
from ml.correlation.incidents import SEVERITIES
from ml.explain.value_formatting import format_value, format_with_unit
from ml.flows import table
from ml.flows.dialects import title

PROTOCOLS = {table.ICMP: "ICMP", table.TCP: "TCP", table.UDP: "UDP", table.ICMPV6: "ICMPv6", table.ARP: "ARP"}
FLAGS = ("SYN", "ACK", "PSH", "URG", "FIN", "RST", "ECE", "CWR")
NOTHING = "–"
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_ANSWERS = {
    "day-first": "Day first, as in 31/12",
    "month-first": "Month first, as in 12/31",
    "point": "Decimal point, as in 1,234.5",
    "comma": "Decimal comma, as in 1.234,5",
}


def count(number: float | None, noun: str = "") -> str:
    """A whole number, with a noun in the plural where it needs one."""
    if number is None:
        return NOTHING
    plural = "" if number == 1 or not noun else "es" if noun.endswith("s") else "s"
    return f"{number:,.0f} {noun}{plural}".rstrip()


def share(fraction: float | None) -> str:
    """A percentage that shows as 0% or 100% only when it is exactly that."""
    if fraction is None:
        return NOTHING
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    return "<0.01%" if fraction < 1e-4 else f"{min(fraction, 0.9999):.2%}"


def decimal(value: float | None) -> str:
    """A figure whose best is 1, which shows as 1 only when it is exactly that."""
    return NOTHING if value is None else f"{value if math.isclose(value, 1) else min(value, 0.9999):.4f}"


def score(value: float | None) -> str:
    """Rounded down, so that a score under the threshold never shows as the threshold."""
    return NOTHING if value is None else f"{int(value * 100) / 100:.2f}"


def moment(time: datetime | str | None) -> str:
    if not time:
        return NOTHING
    return f"{local(datetime.fromisoformat(time) if isinstance(time, str) else time):%Y-%m-%d %H:%M:%S}"


def zone() -> ZoneInfo:
    """The signed-in user's time zone."""
    signed_in = has_request_context() and current_user.is_authenticated
    return ZoneInfo(current_user.user.time_zone if signed_in else "UTC")


def local(time: datetime) -> datetime:
    """A moment as the user's wall clock shows it, with no zone."""
    return time.astimezone(zone()).replace(tzinfo=None)


def span(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    number, unit = (seconds, "s") if seconds >= 1 else (seconds * 1000, "ms")
    return f"{number:.0f} {unit}" if number >= 10 else f"{round(number, 1 if number >= 1 else 3):g} {unit}"


def pathways(pathway: str) -> str:
    """A pathway such as `trees+network+novelty` as a phrase."""
    *others, last = pathway.split("+")
    return f"{', '.join(others)} and {last} pathways" if others else f"{last} pathway"


def without_flags(sentence: str | None) -> str:
    """Replace the command-line flags in a message with the names of form fields."""
    sentence = (sentence or "").replace("with --features core", "on core features")
    return re.sub(r"\(--[^)]*\)", "under “Labels and reading”", sentence)


class ReaderQuestion(NamedTuple):
    doubt: str
    option: str
    answers: dict[str, str]
    """Each value of the option, and its label."""


def question(refusal: str | None) -> ReaderQuestion | None:
    """What a reader asks, if it refused a file for want of a choice between two values of one option."""
    found = re.fullmatch(r"(.*): state [^:]*\(--([\w-]+) (\S+) or (\S+)\)\.", refusal or "", re.DOTALL)
    if not found:
        return None
    doubt, flag, *values = found.groups()
    return ReaderQuestion(f"{doubt}.", flag.replace("-", "_"), {value: _ANSWERS.get(value, value) for value in values})


def with_code(sentence: str | None) -> Markup:
    """A docstring's sentence, with what stands between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence or ""))))


def escape_formula(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def stage(job: Job) -> str:
    return job.stage or "Waiting for a worker"


def endpoint(address: str | None, port: int | None) -> str:
    if port is None:
        return address or NOTHING
    return f"port {port}" if not address else f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def field_value(column: table.Column, value: Any) -> str:
    """One raw field of a flow, with nothing rounded away."""
    if value is None:
        return NOTHING
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S.%f} UTC"
    if column.name in ("src_flags", "dst_flags"):
        return " ".join(flag for flag in FLAGS if value & getattr(table, flag)) or "none"
    if isinstance(value, str) or not column.unit:
        return value if isinstance(value, str) else f"{value:.12g}"
    return format_with_unit(value, column.unit) if value == 1 else f"{value:,.12g} {column.unit}"


def source(record: Dataset | Run | StoredModel) -> str:
    """A name that says so when what it names is demo data."""
    return record.name + " (synthetic)" * (record.synthetic and "synthetic" not in record.name.casefold())


def url_with(**changes: Any) -> str:
    """This page's address with some of its query changed. It returns to the first page, and None removes a key."""
    query = request.args.to_dict() | {"page": None} | changes
    return (
        url_for(request.endpoint or "", **(request.view_args or {}))
        + "?"
        + urlencode({key: value for key, value in query.items() if value not in (None, "")})
    )


def install(app: Flask) -> None:
    filters = {
        function.__name__: function
        for function in (
            count,
            share,
            score,
            moment,
            span,
            pathways,
            without_flags,
            with_code,
            stage,
            source,
            format_value,
        )
    }
    app.jinja_env.filters.update(
        filters,
        protocol=lambda number: PROTOCOLS.get(number, NOTHING if number is None else f"protocol {number}"),
        severity=SEVERITIES.__getitem__,
        plain_name=table.plain_name,
        dialect=title,
        question=question,
    )
    app.jinja_env.globals.update(
        endpoint=endpoint, url_with=url_with, fields_of=fields_of, field_value=field_value, now=now, zone=zone
    )
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
