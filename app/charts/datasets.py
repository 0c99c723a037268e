"""Charts of a dataset's profile."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from app.charts import style
from ml.explain.value_formatting import format_value
from ml.flows.table import BENIGN

MOST_CLASSES = 30


def class_balance(receipt: dict[str, Any]) -> go.Figure:
    counts = dict(sorted(receipt["classes"].items(), key=lambda entry: -entry[1])[:MOST_CLASSES])
    shades = [{BENIGN: style.BLUE, None: style.GREY}.get(receipt["groups"].get(name), style.RED) for name in counts]
    return style.bars(counts, "Flows", marker_color=shades)


def distribution(feature: dict[str, Any]) -> go.Figure:
    labels = [style.text(format_value(start)) for start in feature["bins"]]
    shades = style.colours(feature["counts"])
    traces = [
        go.Bar(
            x=list(range(len(counts))),
            y=[count / max(sum(counts), 1) for count in counts],
            hovertext=[f"from {label}" if feature["ranged"] else label for label in labels],
            hovertemplate="%{hovertext}: %{y:.1%}",
            name=kind,
            marker_color=shades[kind],
        )
        for kind, counts in feature["counts"].items()
    ]
    step = 1 + len(labels) // (4 if max(map(len, labels), default=0) > 4 else 9)
    ticks = round_ticks(feature["bins"]) if feature["ranged"] else {}
    if len(ticks) < 2:
        ticks = {place: labels[place] for place in range(0, len(labels), step)}
    chart = style.figure(traces, 190, style.text(feature["unit"]), showlegend=False, bargap=0.1, margin_t=8)
    chart.update_xaxes(tickvals=list(ticks), ticktext=list(ticks.values()))
    return chart.update_yaxes(tickformat=".0%")


def round_ticks(starts: list[float]) -> dict[float, str]:
    """Zero and the powers of ten that have room, by their place among bars whose bins begin at `starts`."""
    powers = [10.0**power for power in range(-6, 15)]
    ticks: dict[float, str] = {}
    for value in sorted([0, *powers, *(-power for power in powers)]):
        place = float(np.interp(value, starts, range(len(starts)))) - 0.5
        if starts[0] <= value <= starts[-1] and place - max(ticks, default=-np.inf) >= len(starts) / 8:
            ticks[place] = style.short(value)
    return ticks


def class_map(points: dict[str, list[list[float]]]) -> go.Figure:
    shades = style.colours(points)
    traces = [
        go.Scatter(
            x=x,
            y=y,
            mode="markers",
            name=style.text(name),
            hoverinfo="name",
            marker={"color": shades[name], "size": 6, "opacity": 0.75},
        )
        for name, (x, y) in sorted(points.items(), key=lambda entry: -len(entry[1][0]))[:MOST_CLASSES]
    ]
    return style.figure(traces, 460, showlegend=True).update_xaxes(visible=False).update_yaxes(visible=False)
