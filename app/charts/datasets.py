"""Charts of a dataset's profile."""

from typing import Any

import plotly.graph_objects as go

from app.charts import style
from ml.explain.units import readable
from ml.flows.table import BENIGN

MOST_CLASSES = 30


def class_balance(receipt: dict[str, Any]) -> go.Figure:
    counts = dict(sorted(receipt["classes"].items(), key=lambda entry: -entry[1])[:MOST_CLASSES])
    shades = [{BENIGN: style.BLUE, None: style.GREY}.get(receipt["groups"].get(name), style.RED) for name in counts]
    return style.bars(counts, "Flows", marker_color=shades)


def distribution(feature: dict[str, Any]) -> go.Figure:
    labels = [style.text(readable(start)) for start in feature["bins"]]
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
    step = 6 if feature["ranged"] else 1 + len(labels) // 9
    chart = style.figure(traces, 190, style.text(feature["unit"]), showlegend=False, bargap=0.1, margin_t=8)
    chart.update_xaxes(tickvals=list(range(0, len(labels), step)), ticktext=labels[::step])
    return chart.update_yaxes(tickformat=".0%")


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
