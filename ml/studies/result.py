"""The schema of every study's result. It says what to show, and pages and exports decide how."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel

CellFormat = Literal["text", "count", "share", "points", "number", "p", "seconds", "bytes"]
"""A share is a fraction shown as a percentage, and points are a difference between two shares."""
Number = Annotated[float | None, AfterValidator(lambda value: value if value is None or math.isfinite(value) else None)]


class Estimate(BaseModel):
    """A figure with its standard deviation over folds, or with an interval."""

    value: Number
    deviation: Number = None
    low: Number = None
    high: Number = None


Cell = str | Number | Estimate


class ResultTable(BaseModel):
    kind: Literal["table"] = "table"
    title: str
    note: str = ""
    columns: list[tuple[str, CellFormat]]
    rows: list[list[Cell]]


class Axis(BaseModel):
    title: str
    format: CellFormat = "number"
    log: bool = False


class Series(BaseModel):
    name: str
    x: list[Number]
    y: list[Number] = []
    """Empty for bars, whose lengths are `x`."""
    low: list[Number] = []
    high: list[Number] = []
    """The ends of each bar's whisker."""
    shade: str | None = None
    """Series with the same shade share a colour."""
    crosses: bool = False


class Chart(BaseModel):
    kind: Literal["lines", "points", "bars", "stacked bars"]
    title: str
    note: str = ""
    x: Axis
    y: Axis = Axis(title="")
    labels: list[str] = []
    """One for each row of bars."""
    series: list[Series]


class StudyFindings(BaseModel):
    protocol: list[str]
    """Sentences that say what was fitted and tested on which rows."""
    items: list[ResultTable | Chart]


class StudyReport(StudyFindings):
    study: str
    title: str
    options: dict[str, Any] = {}
    seconds: float = 0.0


def table(
    title: str, columns: Sequence[tuple[str, CellFormat]], rows: Iterable[Sequence[Any]], note: str = ""
) -> ResultTable:
    return ResultTable(title=title, note=note, columns=list(columns), rows=[list(row) for row in rows])


def bars(
    title: str, axis: Axis, labels: Iterable[str], series: dict[str, Sequence[Estimate | float | None]], note: str = ""
) -> Chart:
    """Bars, with a whisker for each estimate's interval or standard deviation."""
    drawn = []
    for name, figures in series.items():
        estimates = [each if isinstance(each, Estimate) else Estimate(value=each) for each in figures]
        low, high = zip(*map(_ends, estimates), strict=True) if estimates else ((), ())
        whiskers = {"low": list(low), "high": list(high)} if any(end is not None for end in low) else {}
        drawn.append(Series.model_validate({"name": name, "x": [each.value for each in estimates], **whiskers}))
    return Chart(kind="bars", title=title, note=note, x=axis, labels=list(labels), series=drawn)


def _ends(estimate: Estimate) -> tuple[float | None, float | None]:
    if estimate.value is None or estimate.deviation is None:
        return estimate.low, estimate.high
    return estimate.value - estimate.deviation, estimate.value + estimate.deviation
