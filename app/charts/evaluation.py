"""Charts of how good a model is."""

import numpy as np
import plotly.graph_objects as go

from app.charts import style
from app.web.formatting import decimal
from ml.models.evaluation_report import Curve, EvaluationReport, MetricsView, RankingMetrics

FEW_CLASSES = 5


def confusion_matrix(view: MetricsView, *, shares: bool, links: list[list[str]] | None) -> go.Figure:
    """Shaded by share of the true class either way, so that small classes stay visible."""
    counts = np.array(view.confusion)
    true = np.flatnonzero(counts.sum(axis=1))
    predicted = np.flatnonzero(counts.sum(axis=0) + counts.sum(axis=1))
    counts = counts[np.ix_(true, predicted)]
    fractions = counts / counts.sum(axis=1, keepdims=True)
    few = len(predicted) <= FEW_CLASSES
    zero = "0" if few else ""
    cells = [
        [
            (_share(fraction) if shares else f"{count:,}") if count else zero
            for count, fraction in zip(*row, strict=True)
        ]
        for row in zip(counts, fractions, strict=True)
    ]
    trace = go.Heatmap(
        z=np.sqrt(fractions).tolist(),
        x=[style.text(view.labels[index]) for index in predicted],
        y=[style.text(view.labels[index]) for index in true],
        text=cells,
        texttemplate="%{text}",
        textfont_size=15 if few else 11,
        customdata=links and [[links[row][column] for column in predicted] for row in true],
        hovertemplate="%{y} called %{x}: %{text}<extra></extra>",
        colorscale=[style.FAINT, "rgba(0, 119, 187, 0.5)", "#0a66a3"],
        zmin=0,
        zmax=1,
        xgap=2,
        ygap=2,
        showscale=False,
    )
    chart = style.figure([trace], max(440, 170 + 27 * len(true)), "Flowglass said", "True class")
    chart.update_xaxes(type="category", showgrid=False, dtick=1)
    return chart.update_yaxes(type="category", autorange="reversed", showgrid=False, dtick=1)


def roc_curves(rankings: dict[str, RankingMetrics]) -> go.Figure:
    chart = curves(
        {f"{name} ({decimal(r.roc_auc)})": r.roc for name, r in rankings.items()}, "False-positive rate", "Recall"
    )
    return false_positive_axis(chart)


def false_positive_axis(chart: go.Figure) -> go.Figure:
    return chart.update_xaxes(type="log", range=[-4, 0], tickvals=[1e-4, 1e-3, 0.01, 0.1, 1], tickformat=".2~%")


def precision_recall_curves(rankings: dict[str, RankingMetrics]) -> go.Figure:
    named = {f"{name} ({decimal(r.average_precision)})": r.precision_recall for name, r in rankings.items()}
    return curves(named, "Recall", "Precision").update_xaxes(range=[0, 1.01], tickformat=".0%")


def pathways(evaluation: EvaluationReport) -> go.Figure:
    classes = [row for row in evaluation.multiclass.classes if row.support]
    names = sorted(
        {name for counts in evaluation.pathways.values() for name in counts}, key=lambda n: (n == "no alert", n)
    )
    shades = style.colours(names) | {"no alert": "rgba(154, 165, 177, 0.35)"}
    traces = [
        go.Bar(
            x=[evaluation.pathways[row.name].get(name, 0) / row.support for row in classes],
            y=[style.text(row.name) for row in classes],
            hovertext=[f"{evaluation.pathways[row.name].get(name, 0):,} of {row.support:,}" for row in classes],
            hovertemplate="%{y}: %{hovertext}",
            name=style.text(name.replace("+", " + ")),
            orientation="h",
            marker_color=shades[name],
        )
        for name in names
    ]
    legend = style.BELOW | {"traceorder": "normal"}
    places = [row.name for row in classes] + ["", ""]
    return style.rows(places, traces, "Share of its flows", barmode="stack", legend=legend).update_xaxes(
        tickformat=".0%"
    )


def curves(named: dict[str, Curve], x: str, y: str) -> go.Figure:
    shades = (style.BLUE, *style.PALETTE)
    traces = [
        go.Scatter(
            # A log axis has no zero, so the curve's start is drawn just left of the chart.
            x=[max(point, 1e-5) for point in curve.x],
            y=curve.y,
            name=style.text(name),
            mode="lines",
            line={"color": shades[index % len(shades)], "width": 2, "dash": "dot" if index >= len(shades) else None},
        )
        for index, (name, curve) in enumerate(named.items())
    ]
    legend = style.BELOW if len(named) <= FEW_CLASSES + 2 else {}
    chart = style.figure(traces, 420, x, y, legend=legend, showlegend=True)
    return chart.update_yaxes(range=[0, 1.02], tickformat=".0%")


def _share(fraction: float) -> str:
    return "100%" if fraction == 1 else "<0.1%" if fraction < 0.001 else f"{min(fraction, 0.999):.1%}"
