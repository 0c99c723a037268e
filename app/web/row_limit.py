"""A page first reads only the latest stored rows, so that it is as quick on a week of traffic as on an hour."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from flask import g, request

from app.store.runs import segments_at
from app.store.tables import Run

PAGE_ROWS = 5_000_000


def with_row_limit(view: Callable[..., Any]) -> Callable[..., Any]:
    """Limit each scan that a view makes, unless its user has asked to look `further`, or has given a time `since`."""

    @wraps(view)
    def limited(**arguments: Any) -> Any:
        g.row_limit = math.inf if request.args.get("further") or request.args.get("since") else PAGE_ROWS
        return view(**arguments)

    return limited


def row_limit() -> float:
    return g.get("row_limit", math.inf)


def latest_rows(run: Run, rows: np.ndarray) -> tuple[np.ndarray, bool]:
    """Of some rows in order, those in as many of the latest files as the limit allows, and whether any are not."""
    read = 0
    for segment, _ in reversed(segments_at(run, rows)):
        if read > row_limit():
            return rows[rows >= segment.end], True
        read += segment.flows
    return rows, False
