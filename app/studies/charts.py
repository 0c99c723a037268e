"""A result's charts for the page."""

import math
from typing import Any

import plotly.graph_objects as go

from app.charts import style
from app.studies import chart_style
from ml.studies.result import Axis, Chart, Series


def page_chart(chart: Chart) -> go.Figure:
    traces = [_trace(chart, *pair) for pair in zip(chart.series, chart_style.shades(chart), strict=True)]
    legend = chart_style.has_legend(chart)
    height = (max(90 + 22 * chart_style.bar_rows(chart), 200) if chart.labels else 340) + legend * 20 * (
        len(traces) // 2 + 1
    )
    figure = style.figure(traces, int(height), showlegend=legend, legend=style.BELOW | {"traceorder": "normal"})
    figure.update_layout(xaxis=_axis(chart.x), yaxis=_axis(chart.y))
    if chart.labels:
        figure.update_layout(barmode="stack" if chart.kind == "stacked bars" else "group")
        figure.update_yaxes(type="category", autorange="reversed", dtick=1, showgrid=False, ticksuffix=" ")
    return figure


def _trace(chart: Chart, series: Series, colour: str) -> Any:
    shared = {
        "name": style.text(series.name),
        "x": chart_style.placed(series.x, chart.x).tolist(),
        "marker_color": colour,
    }
    if chart.labels:
        reach = chart_style.whiskers(series, chart.x)
        error = None if reach is None else {"arrayminus": reach[0].tolist(), "array": reach[1].tolist()}
        error = error and error | {"thickness": 1, "width": 2, "color": "#364152"}
        return go.Bar(y=list(map(style.text, chart.labels)), orientation="h", error_x=error, **shared)
    shared["y"] = chart_style.placed(series.y, chart.y).tolist()
    if chart.kind == "points":
        marker = {"symbol": "x-thin-open", "line_width": 1.5} if series.crosses else {}
        shared |= {"showlegend": chart_style.is_listed(series, chart), "legendgroup": series.shade or series.name}
        return go.Scatter(mode="markers", marker=marker, opacity=0.7, hoverinfo="name", **shared)
    return go.Scatter(mode="lines+markers" if chart_style.is_dotted(series) else "lines", line_color=colour, **shared)


def _axis(axis: Axis) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "title": axis.title,
        "ticksuffix": "%" * (axis.format == "share"),
        "hoverformat": ".4~g",
    }
    if not axis.log:
        return settings | {"rangemode": "tozero" if axis.format == "share" else "normal"}
    span = {"range": [math.log10(chart_style.LOG_FLOOR * 100), 2]} if axis.format == "share" else {}
    return settings | span | {"type": "log", "dtick": 1, "tickformat": "~g"}
