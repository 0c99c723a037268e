"""Charts of how a model was made and what it relies on."""

import math
from typing import Any

import plotly.graph_objects as go

from app.charts import style
from ml.flows.table import plain_name

TOP = 15


def loss_curves(epochs: list[dict[str, float]]) -> go.Figure:
    names = {"loss": "training", "val_loss": "validation"}
    traces = [
        go.Scatter(
            x=list(range(1, len(epochs) + 1)),
            y=[epoch.get(key) for epoch in epochs],
            name=names.get(key, style.text(key)),
            mode="lines" if len(epochs) > 3 else "lines+markers",
        )
        for key in next(iter(epochs), {})
        if "loss" in key
    ]
    positive = all(value > 0 for epoch in epochs for value in epoch.values())
    chart = style.figure(traces, 260, "Epoch or round", "Loss", legend=style.BELOW, showlegend=True)
    chart.update_xaxes(dtick=1 if len(epochs) < 8 else None)
    return chart.update_yaxes(type="log" if positive else "linear", tickformat=".2~g", minorloglabels="complete")


def selected_features(selection: dict[str, Any]) -> list[go.Figure]:
    """The ranking in up to three charts on one scale, to stand side by side."""
    importances, kept = selection["importances"], set(selection["kept"])
    measure = "Share of the label's information" if selection["convergence"] else "Share of the Gini importance"
    columns, length, charts = list(importances), max(math.ceil(len(importances) / 3), TOP), []
    for part in (columns[at : at + length] for at in range(0, len(columns), length)):
        colours = [style.BLUE if column in kept else style.GREY for column in part]
        shares = {plain_name(column): importances[column] for column in part}
        chart = style.bars(shares, measure, ".1%", marker_color=colours).update_layout(margin_l=190)
        charts.append(chart.update_xaxes(range=[0, max(importances.values())]))
    return charts


def convergence(fitness: list[float]) -> go.Figure:
    trace = go.Scatter(x=list(range(1, len(fitness) + 1)), y=fitness, mode="lines")
    return style.figure([trace], 260, "Iteration", "Best fitness")


def attention_bars(labels: list[str], weights: list[float]) -> go.Figure:
    strongest = sorted(zip(labels, weights, strict=False), key=lambda entry: -entry[1])[:TOP]
    chart = style.bars(dict(strongest), "Share of attention", ".1%")
    return style.mark(chart, 1 / max(len(labels), 1), "equal share")
