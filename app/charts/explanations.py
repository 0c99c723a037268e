"""Charts of why one flow got its score."""

from typing import Any

import plotly.graph_objects as go

from app.charts import style
from app.charts.training import TOP, attention_bars
from ml.explain.flow import readable

WATERFALL_FEATURES = 12


def waterfall(explanation: dict[str, Any]) -> go.Figure:
    """From the benign average, feature by feature, to this flow's raw score."""
    shown, rest = explanation["features"][:WATERFALL_FEATURES], explanation["features"][WATERFALL_FEATURES:]
    steps = {f"{each['name']} = {readable(each['value'])} {each['unit']}".rstrip(): each["weight"] for each in shown}
    if rest:
        steps[f"{len(rest)} other features"] = sum(each["weight"] for each in rest)
    trace = go.Waterfall(
        orientation="h",
        base=explanation["base"],
        x=list(steps.values()),
        y=list(map(style.text, steps)),
        text=[f"{weight:+.2f}" for weight in steps.values()],
        textposition="outside",
        cliponaxis=False,
        hoverinfo="y+text",
        increasing_marker_color=style.RED,
        decreasing_marker_color=style.BLUE,
        connector_line={"color": style.GREY, "width": 1},
    )
    chart = style.rows(
        [*steps, "", ""], [trace], style.text(explanation["scale"]).capitalize(), margin={"r": 48, "t": 44}
    )
    marks = {"benign average": ("base", 0), "threshold": ("threshold", 16), "this flow": ("output", 0)}
    for label, (key, lift) in marks.items():
        chart.add_vline(
            explanation[key],
            line={"dash": "dot", "width": 1, "color": style.RED if key == "threshold" else "#52606d"},
            annotation={"text": f"{label} {explanation[key]:.2f}", "yshift": lift},
            annotation_position="top",
        )
    return chart


def local_weights(explanation: dict[str, Any]) -> go.Figure:
    weights = {each["condition"]: each["weight"] for each in explanation["features"]}
    shades = [style.RED if weight > 0 else style.BLUE for weight in weights.values()]
    return style.bars(weights, f"Effect on the {style.text(explanation['scale'])}", "+.2f", marker_color=shades)


def attention(layer: dict[str, Any]) -> go.Figure:
    return attention_bars(layer["labels"], layer["weights"])


def reconstruction(errors: list[dict[str, Any]]) -> go.Figure:
    return style.bars({each["name"]: each["weight"] for each in errors[:TOP]}, "Share of the error", ".0%")
