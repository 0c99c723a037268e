"""The look of every chart."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from ml.flows.table import BENIGN

# Paul Tol's colour-blind-safe colours, without the darkest, which cannot be seen in the dark theme.
BLUE, RED, GREY = "#0077bb", "#cc3311", "#9aa5b1"
PALETTE = (
    *("#ee7733", "#009988", "#7766cc", "#ee3377", "#33bbee", "#999933", RED),
    *("#aa4499", "#228833", "#ddcc77", "#aa3377", "#88ccee", "#cc6677", "#44aa99"),
)
FAINT = "rgba(154, 165, 177, 0.12)"
"""An almost transparent colour, so that it is faint in either theme."""
NEUTRAL = {BENIGN: BLUE, "attack": RED, "alert": RED, "no alert": GREY, "unlabelled": GREY}
SEVERITIES = {"high": RED, "medium": "#ddaa33", "low": BLUE}
CONFIG = {
    "displaylogo": False,
    "showSendToCloud": False,
    "responsive": True,
    "modeBarButtons": [["toImage", "resetScale2d"]],
}

_AXIS = {
    "gridcolor": "#e9edf1",
    "zerolinecolor": "#ced4da",
    "automargin": True,
    "ticklabelstandoff": 4,
    "title": {"standoff": 8},
}
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#364152"},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 8, "r": 16, "t": 24, "b": 8},
        "colorway": (BLUE, *PALETTE),
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
)
BELOW = {"orientation": "h", "yref": "container", "yanchor": "bottom", "y": 0}
"""A legend under the chart."""


def figure(traces: Iterable[Any], height: int = 320, x: str = "", y: str = "", **layout: Any) -> go.Figure:
    return go.Figure(
        list(traces), {"template": _TEMPLATE, "height": height, "xaxis_title": x, "yaxis_title": y} | layout
    )


def mark(chart: go.Figure, x: float, label: str, colour: str = GREY, **placing: Any) -> go.Figure:
    """A dotted upright line, labelled above the chart. Plotly's `add_vline` takes as long as a whole figure."""
    line = {"dash": "dot", "width": 1, "color": colour}
    chart.add_shape(type="line", x0=x, x1=x, y0=0, y1=1, yref="y domain", line=line)
    return chart.add_annotation(text=label, x=x, y=1, yref="y domain", yanchor="bottom", showarrow=False, **placing)


def text(name: object) -> str:
    """A name from a user's file, as plain text: Plotly would follow its tags and links."""
    return html.escape(str(name), quote=False)


def short(number: float) -> str:
    """A round number for an axis, such as 10k."""
    group = min((len(f"{abs(number):.0f}") - 1) // 3, 4)
    return f"{number / 1000**group:g}{' kMGT'[group]}".strip()


def colours(names: Iterable[str]) -> dict[str, str]:
    names = list(names)
    others = sorted(set(names) - set(NEUTRAL))
    return {name: NEUTRAL.get(name) or PALETTE[others.index(name) % len(PALETTE)] for name in names}


def rows(names: Sequence[str], traces: Iterable[Any], x: str = "", **layout: Any) -> go.Figure:
    """A chart with one named row per item, the first on top."""
    # The title is centred under the bars, which on a phone have only the right half of the chart.
    title = textwrap.wrap(x, 24, break_long_words=False)
    chart = figure(traces, max(72 + 18 * len(title) + 22 * len(names), 150), "<br>".join(title), **layout)
    return chart.update_yaxes(type="category", autorange="reversed", dtick=1, showgrid=False, ticksuffix=" ")


def wrap_names(chart: go.Figure, names: Iterable[str], letters: int = 28) -> go.Figure:
    """Break the long names of a chart's rows into lines, so that they fit beside the bars on a phone."""
    lines = {
        text(name): [*map(text, textwrap.wrap(str(name), letters, max_lines=3, placeholder="…"))] for name in names
    }
    if (most := max(map(len, lines.values()), default=1)) > 1:
        chart.update_yaxes(tickmode="array", tickvals=[*lines], ticktext=[*map("<br>".join, lines.values())])
        chart.layout.height += 14 * (most - 1) * len(lines)
    return chart


def bars(values: Mapping[str, float], x: str, number: str = ",", **bar: Any) -> go.Figure:
    """Horizontal bars with their values written beside them, in the d3 format `number`."""
    trace = go.Bar(
        x=list(values.values()),
        y=list(map(text, values)),
        orientation="h",
        texttemplate=f"%{{x:{number}}}",
        textposition="outside",
        cliponaxis=False,
        hovertemplate=f"%{{y}}: %{{x:{number}}}<extra></extra>",
        **bar,
    )
    chart = wrap_names(rows(list(values), [trace], x, margin_r=56), values)
    return chart.update_xaxes(showticklabels=False, showgrid=False)


def for_page(chart: go.Figure) -> str:
    """A figure and its settings as JSON, for a template's `data-figure`."""
    return to_json_plotly(chart.to_plotly_json() | {"config": CONFIG})
