"""A result's charts as image files, drawn without a browser."""

import io
import textwrap
import threading
import warnings
from typing import Any, Literal

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from app.studies import chart_style
from ml.studies.result import Axis, Chart

DPI = 300
WIDTH, TALLEST = 7.0, 40.0
LONGEST_LABEL = 48
LONGEST_SMALL_LABEL = 66
"""Room for LIME's conditions, in which a cut would change a number."""
_STYLE: Any = {
    "font.size": 9,
    # Names come from users' files, and a dollar sign in one must not start a formula.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
}
# Matplotlib's settings are global, and the server has threads.
_drawing = threading.Lock()


def image(chart: Chart, kind: Literal["png", "svg"], *, titled: bool = True) -> bytes:
    plot = max(0.9 + 0.2 * chart_style.bar_rows(chart), 1.8) if chart.labels else 3.6
    with _drawing, rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((WIDTH, min(plot + 0.1 * len(chart.series) + 0.6 * titled, TALLEST)), layout="constrained")
        axes = figure.add_subplot()
        handles = _bars(axes, chart) if chart.labels else _lines(axes, chart)
        _label(axes, "x", chart.x)
        _label(axes, "y", chart.y)
        if chart_style.has_legend(chart):
            listed = [at for at, series in enumerate(chart.series) if chart_style.is_listed(series, chart)]
            handles, names = [handles[at] for at in listed], [_short(chart.series[at].name) for at in listed]
            columns = 3 if max(map(len, names)) < 28 else 2
            figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)
        if titled:
            figure.suptitle(chart.title, fontweight="bold")
            axes.set_title(textwrap.fill(chart.note, 85), fontsize=8, color="#586474")
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=DPI)
    return file.getvalue()


def _bars(axes: Axes, chart: Chart) -> list[Any]:
    stacked, rows = chart.kind == "stacked bars", np.arange(len(chart.labels))
    thickness, left, handles = 0.8 / (1 if stacked else len(chart.series)), np.zeros(len(rows)), []
    for at, (series, colour) in enumerate(zip(chart.series, chart_style.shades(chart), strict=True)):
        lengths, places = chart_style.placed(series.x, chart.x), rows - 0.4 + thickness * (0.5 + at * (not stacked))
        reach = {"xerr": chart_style.whiskers(series, chart.x), "error_kw": {"elinewidth": 0.7, "ecolor": "#364152"}}
        handles.append(axes.barh(places, lengths, thickness, left, color=colour, **reach))  # type: ignore[arg-type]
        left = left + np.nan_to_num(lengths) * stacked
    labels = [_short(label, LONGEST_SMALL_LABEL) for label in chart.labels]
    axes.set_yticks(rows, labels, fontsize=7 if max(map(len, labels)) > LONGEST_LABEL else _STYLE["font.size"])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x")
    if chart.x.format == "points":
        axes.use_sticky_edges = False
        axes.axvline(0, color="#586474", linewidth=0.8)
    return handles


def _lines(axes: Axes, chart: Chart) -> list[Any]:
    handles = []
    for series, colour in zip(chart.series, chart_style.shades(chart), strict=True):
        look: dict[str, Any] = {"marker": "o" * chart_style.is_dotted(series)}
        if chart.kind == "points":
            look = {"linestyle": "", "marker": "x" if series.crosses else "o", "alpha": 0.7}
        x, y = chart_style.placed(series.x, chart.x), chart_style.placed(series.y, chart.y)
        handles += axes.plot(x, y, color=colour, markersize=3.5, **look)
    axes.grid()
    if chart.y.format == "share":
        axes.update_datalim([(0, 0)], updatex=False)
    return handles


def _label(axes: Axes, side: str, axis: Axis) -> None:
    axes.set(**{f"{side}label": axis.title})
    if axis.log:
        axes.set(**{f"{side}scale": "log"})
        if axis.format == "share":
            axes.set(**{f"{side}lim": (chart_style.LOG_FLOOR * 100, 100)})
    if axis.log or axis.format == "share":
        ticks, unit = getattr(axes, f"{side}axis"), "%" * (axis.format == "share")
        ticks.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{unit}"))
        ticks.set_minor_formatter(FuncFormatter(lambda *_: ""))


def _short(name: str, longest: int = LONGEST_LABEL) -> str:
    """A name that fits, without the control characters that an SVG file cannot hold."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= longest else f"{name[: longest - 14]}…{name[-13:]}"
