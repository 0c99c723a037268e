"""Charts of why flows got their scores."""

from itertools import pairwise
from typing import Any

import numpy as np
import plotly.graph_objects as go

from app.charts import style
from app.charts.training import TOP, attention_bars
from ml.flows.dialects import describe
from ml.flows.table import plain_name
from ml.preparation.encoding import signed_log

WATERFALL_FEATURES = 12
SUMMARY_FEATURES = 20
_AWAY_TO_TOWARD = [style.BLUE, style.GREY, style.RED]


def waterfall(explanation: dict[str, Any]) -> go.Figure:
    """From the benign average, feature by feature, to this flow's raw score."""
    shown, rest = explanation["features"][:WATERFALL_FEATURES], explanation["features"][WATERFALL_FEATURES:]
    steps = {f"{each['name']} = {each['shown']}": each["weight"] for each in shown}
    if rest:
        steps[f"{len(rest)} other features"] = sum(each["weight"] for each in rest)
    names, weights = list(map(style.text, steps)), list(steps.values())
    totals = (explanation["base"] + np.cumsum([0, *weights])).tolist()
    bars = go.Bar(
        orientation="h",
        base=totals[:-1],
        x=weights,
        y=names,
        text=[f"{weight:+.2f}" for weight in weights],
        textposition="outside",
        cliponaxis=False,
        hoverinfo="y+text",
        marker_color=[style.RED if weight > 0 else style.BLUE for weight in weights],
    )
    connectors = go.Scatter(
        x=[x for total in totals[1:-1] for x in (total, total, None)],
        y=[y for pair in pairwise(names) for y in (*pair, None)],
        mode="lines",
        line={"color": style.GREY, "width": 1},
        hoverinfo="skip",
    )
    scale = style.text(explanation["scale"]).capitalize()
    chart = style.rows([*steps, "", ""], [bars, connectors], scale, margin={"r": 48, "t": 60}, showlegend=False)
    stops = [*totals, explanation["threshold"]]
    low, width = min(stops), np.ptp(stops) or 1
    marks = {"benign average": "base", "threshold": "threshold", "this flow": "output"}
    for line, (label, key) in enumerate(marks.items()):
        anchor = "right" if explanation[key] > low + width / 2 else "center"
        colour = style.RED if key == "threshold" else style.GREY
        style.mark(chart, explanation[key], f"{label} {explanation[key]:.2f}", colour, yshift=16 * line, xanchor=anchor)
    # A falling bar has its weight written on its left, where it must not cover the row's name.
    room = 0.35 if min(weights) < 0 else 0.03
    return style.wrap_names(chart, steps, 23).update_xaxes(range=[low - room * width, low + 1.03 * width])


def local_weights(explanation: dict[str, Any]) -> go.Figure:
    weights = {each["condition"]: each["weight"] for each in explanation["features"]}
    return _pushes(weights, f"Effect on the {style.text(explanation['scale'])}")


def attention(layer: dict[str, Any]) -> go.Figure:
    return attention_bars(layer["labels"], layer["weights"])


def reconstruction(errors: list[dict[str, Any]]) -> go.Figure:
    return style.bars({each["name"]: each["weight"] for each in errors[:TOP]}, "Share of the error", ".0%")


def window(explanation: dict[str, Any]) -> go.Figure:
    """GradientSHAP: a row for each feature, and a column for each flow of the window."""
    weights = explanation["window"]
    names = sorted(weights, key=lambda name: -np.abs(weights[name]).mean())[:SUMMARY_FEATURES]
    trace = go.Heatmap(
        z=[weights[name] for name in names],
        x=[*map(str, range(explanation["earlier_flows"], 0, -1)), "this"],
        y=list(map(style.text, names)),
        zmid=0,
        colorscale=[style.BLUE, style.FAINT, style.RED],
        colorbar={"thickness": 10, "title": {"text": "Effect", "side": "right"}},
        xgap=1,
        ygap=1,
        hovertemplate="%{y}, %{x}: %{z:+.3f}<extra></extra>",
    )
    return style.rows(names, [trace], "Flows before this one").update_xaxes(type="category", showgrid=False)


class SummaryCharts:
    """Charts of a `ShapSummary`, over all its flows or those of one family."""

    def __init__(self, summary: dict[str, Any], features: list[dict[str, Any]], family: str | None = None) -> None:
        self._summary, self._features = summary, features
        self._families = np.array(summary.get("families") or ["flows"] * len(summary["weights"]))
        self._rows = np.flatnonzero(self._families == family) if family else np.arange(len(self._families))
        self._weights = np.array(summary["weights"])[self._rows]
        self._sizes = np.abs(self._weights).mean(axis=0)
        self._axis = f"SHAP value ({style.text(summary['scale'])})"
        self.names = [plain_name(feature["column"]) for feature in features]
        self.flows = len(self._rows)
        self.order: list[int] = np.argsort(-self._sizes, kind="stable").tolist()
        """The features' positions, strongest first."""

    def varying(self) -> list[int]:
        """The features whose value differs among the flows, strongest first. A constant has no dependence to show."""
        ranks = np.array(self._summary["ranks"])[self._rows]
        return [at for at in self.order if np.ptp(ranks[:, at])]

    def bars(self) -> go.Figure:
        sizes = {self.names[at]: self._sizes[at] for at in self.order[:SUMMARY_FEATURES]}
        return style.bars(sizes, "Mean size of the SHAP value", ".2f")

    def beeswarm(self) -> go.Figure:
        """A dot for each flow in each feature's row, coloured by the feature's value."""
        top = self.order[:SUMMARY_FEATURES]
        names, places = [style.text(self.names[at]) for at in top], np.arange(len(top))
        scale = {"title": "Value", "tickvals": [0, 1], "ticktext": ["low", "high"], "thickness": 10, "len": 0.5}
        trace = go.Scatter(
            x=self._weights[:, top].ravel(),
            y=(places + np.column_stack([_swarm(self._weights[:, at], np.ptp(self._weights)) for at in top])).ravel(),
            mode="markers",
            hoverinfo="x",
            marker={
                "color": np.array(self._summary["ranks"])[self._rows][:, top].ravel(),
                "colorscale": _AWAY_TO_TOWARD,
                "cmin": 0,
                "cmax": 1,
                "size": 5,
                "colorbar": scale,
            },
        )
        return style.rows(names, [trace], self._axis).update_yaxes(
            type="linear",
            tickvals=places,
            ticktext=names,
            zeroline=False,
            autorange=False,
            range=[len(top) - 0.5, -0.5],
        )

    def dependence(self, index: int) -> go.Figure:
        """One feature's weight against its value, by family."""
        places, labels, axis = self._values(index)
        families, traces = self._families[self._rows], []
        for family, colour in style.colours(dict.fromkeys(self._families)).items():
            if (own := families == family).any():
                traces.append(
                    go.Scatter(
                        x=places[own],
                        y=self._weights[own, index],
                        text=labels[own],
                        name=style.text(family),
                        mode="markers",
                        marker={"color": colour, "size": 8, "opacity": 0.8},
                        hovertemplate="%{text}: %{y:+.2f}",
                    )
                )
        return style.figure(traces, 380, y="SHAP value").update_xaxes(axis)

    def _values(self, index: int) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Where a feature's values are drawn, how they read, and their axis."""
        name, feature = style.text(self.names[index]), self._features[index]
        if not self._summary.get("values"):
            ranks = np.array(self._summary["ranks"])[self._rows, index]
            axis = {"title": f"{name}, as a percentile of these flows", "tickformat": ".0%"}
            return ranks, np.array([f"{rank:.0%}" for rank in ranks]), axis
        values = np.array(self._summary["values"])[self._rows, index]
        if feature["categories"]:
            labels = np.array([*map(style.text, feature["categories"]), "other"])[values.astype(int)]
            return labels, labels, {"title": name, "type": "category"}
        unit = describe(feature["column"]).unit
        labels, axis = (
            np.array([f"{value:,.7g} {unit}" for value in values]),
            {"title": f"{name} ({unit})" if unit else name},
        )
        if np.ptp(signed_log(values)) < np.log(100):
            return values, labels, axis
        # A log axis has no place for zero, which many flows have.
        ticks = np.array([0, *(sign * 10**power for sign in (1, -1) for power in range(13))])
        return (
            signed_log(values),
            labels,
            axis | {"tickvals": signed_log(ticks), "ticktext": [*map(style.short, ticks)]},
        )


def _pushes(weights: dict[str, float], x: str) -> go.Figure:
    shades = [style.RED if weight > 0 else style.BLUE for weight in weights.values()]
    low, high = min(0, *weights.values()), max(0, *weights.values())
    # A label to the left of a negative bar needs room.
    room = [low - 0.15 * (high - low) * (low < 0), high]
    return style.bars(weights, x, "+.2f", marker_color=shades).update_xaxes(range=room)


def _swarm(weights: np.ndarray, span: float) -> np.ndarray:
    """Offsets that pile up dots of about the same weight on either side of their row."""
    bins = np.round(60 * weights / (span or 1))
    places = np.array([(bins[:at] == own).sum() for at, own in enumerate(bins)])
    offsets = (places + 1) // 2 * (-1.0) ** places
    return offsets * 0.38 / max(offsets.max(), -offsets.min(), 4)
