"""Charts of how good the network for domain names is, from the evaluation that ships with it."""

from typing import Any

import plotly.graph_objects as go

from app.charts import style
from app.charts.evaluation import curves, false_positive_axis
from ml.models.evaluation_report import Curve

_RATES = {"0.01": "At 1% false positives", "0.001": "At 0.1%"}


def roc(evaluation: dict[str, Any]) -> go.Figure:
    named = {
        f"{model.capitalize()}, {part}": Curve(x=own["curve"]["false_positives"], y=own["curve"]["found"])
        for part in ("test", "validation")
        for model, own in evaluation[part].items()
    }
    return false_positive_axis(curves(named, "False-positive rate", "Recall"))


def scores(measured: dict[str, Any]) -> go.Figure:
    traces = [
        go.Bar(x=[(at + 0.5) / len(shares) for at in range(len(shares))], y=shares, name=name, marker_color=colour)
        for (name, shares), colour in zip(measured["scores"].items(), (style.BLUE, style.RED), strict=True)
    ]
    chart = style.figure(traces, 420, "Score", "Share of names", legend=style.BELOW)
    return chart.update_yaxes(type="log", tickvals=[1e-4, 1e-3, 0.01, 0.1, 1], tickformat=".2~%")


def families(measured: dict[str, Any]) -> go.Figure:
    ranked = sorted(measured["families"].items(), key=lambda family: -family[1]["found"]["0.01"])
    names = [f"{name} ({own['names']:,})" for name, own in ranked]
    traces = [
        go.Bar(x=[own["found"][rate] for _, own in ranked], y=names, name=label, orientation="h")
        for rate, label in _RATES.items()
    ]
    chart = style.rows([*names, "", ""], traces, "Recall", legend=style.BELOW)
    return chart.update_xaxes(tickformat=".0%", range=[0, 1.01])


def history(evaluation: dict[str, Any]) -> go.Figure:
    passes = evaluation["history"]
    traces = [go.Scatter(x0=1, dx=1, y=[found[rate] for found in passes], name=label) for rate, label in _RATES.items()]
    return style.figure(traces, 320, "Pass", "Recall", legend=style.BELOW).update_yaxes(tickformat=".0%", range=[0, 1])
