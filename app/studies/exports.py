"""A result as files: a CSV for every table and chart, a PNG for every chart, and one self-contained HTML report."""

import base64
import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from jinja2 import Environment, FileSystemLoader

from app.settings import RESOURCES
from app.studies.cell_text import cell_parts, settings_text
from app.web.formatting import escape_formula
from ml.studies.result import Chart, Estimate, ResultTable, StudyReport

REPORT = "report.html"
_DETAILS = {"deviation": "standard deviation", "low": "low", "high": "high"}


def exports(result: StudyReport) -> dict[str, Callable[[], bytes]]:
    """Each file's name, and the way to make it."""
    files = {REPORT: partial(_report, result), "result.json": lambda: result.model_dump_json().encode()}
    for stem, item in zip(stems(result), result.items, strict=True):
        files[f"{stem}.csv"] = partial(_csv, item)
        if isinstance(item, Chart):
            files[f"{stem}.png"] = partial(_image, item, "png")
    return files  # type: ignore[return-value]


def stems(result: StudyReport) -> list[str]:
    return [
        f"{at:02}-{'-'.join(re.findall('[a-z0-9]+', item.title.lower()))}" for at, item in enumerate(result.items, 1)
    ]


def _image(*arguments: Any, **settings: Any) -> bytes:
    from app.studies.images import image

    return image(*arguments, **settings)


def _report(result: StudyReport) -> bytes:
    def source(chart: Chart) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(_image(chart, "svg", titled=False)).decode()

    templates = Environment(loader=FileSystemLoader(RESOURCES / "templates"), autoescape=True, trim_blocks=True)
    templates.globals.update(cell_parts=cell_parts, settings_text=settings_text)
    return templates.get_template("studies/report.html").render(result=result, source=source).encode()


def _csv(item: ResultTable | Chart) -> bytes:
    """Figures in full precision, with shares as fractions."""
    text = io.StringIO()
    rows = _table_rows(item) if isinstance(item, ResultTable) else _chart_rows(item)
    csv.writer(text).writerows([_plain(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _plain(cell: Any) -> Any:
    if isinstance(cell, str):
        return escape_formula(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _table_rows(table: ResultTable) -> Iterator[list[Any]]:
    """An estimate's deviation and the ends of its interval each get a column of their own."""
    details = [
        [part for part in _DETAILS if any(getattr(row[at], part, None) is not None for row in table.rows)]
        for at in range(len(table.columns))
    ]
    yield [
        heading
        for (title, _), parts in zip(table.columns, details, strict=True)
        for heading in (title, *(f"{title}, {_DETAILS[part]}" for part in parts))
    ]
    for row in table.rows:
        yield [
            figure
            for cell, parts in zip(row, details, strict=True)
            for figure in (cell.value if isinstance(cell, Estimate) else cell, *(getattr(cell, p, None) for p in parts))
        ]


def _chart_rows(chart: Chart) -> Iterator[list[Any]]:
    whiskers = ["low", "high"] if any(series.low for series in chart.series) else []
    yield ["Series", "Label", chart.x.title, *whiskers] if chart.labels else ["Series", chart.x.title, chart.y.title]
    for series in chart.series:
        ends = [getattr(series, end) or [None] * len(series.x) for end in whiskers]
        columns = [chart.labels, series.x, *ends] if chart.labels else [series.x, series.y]
        yield from ([series.name, *point] for point in zip(*columns, strict=True))
