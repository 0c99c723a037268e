"""What the JSON formats share."""

import json
from datetime import datetime
from typing import Any

_encode = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, check_circular=False, default=datetime.isoformat
).encode


def line(document: dict[str, Any]) -> str:
    """One line of ASCII. What is not known is left out, since a schema's types allow no null."""
    return _encode(_known(document))


def milliseconds(time: datetime | None) -> int | None:
    return round(time.timestamp() * 1000) if time else None


def _known(document: dict[str, Any]) -> dict[str, Any]:
    known = {}
    for name, value in document.items():
        kind = type(value)
        if kind is dict:
            value = _known(value) or None
        elif kind is list:
            items = [_known(item) or None if type(item) is dict else item for item in value]
            value = [item for item in items if item is not None] or None
        if value is not None:
            known[name] = value
    return known
