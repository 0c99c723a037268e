"""Charts of the alert budget and of drift."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import plotly.graph_objects as go

from app.charts.style import BELOW, BLUE, GREY, PALETTE, RED, colours, figure, text
from app.web import formatting

if TYPE_CHECKING:
    from app.adaptation.budget import BudgetStep
    from ml.evaluation.drift import DriftReport

MOST_LINES = 6


def trade_off(ladder: Sequence["BudgetStep"], chosen: float) -> go.Figure:
    rates = [rung.false_alarms for rung in ladder]
    lines = (("Attacks flagged", "recall", BLUE), ("Precision at the base rate", "precision", PALETTE[0]))
    traces = [
        go.Scatter(x=rates, y=[getattr(rung, figure_name) for rung in ladder], name=name, line_color=colour)
        for name, figure_name, colour in lines
    ]
    chart = figure(traces, 300, "False-alarm rate", legend=BELOW, hovermode="x unified")
    chart.add_vline(chosen, line_color=GREY, line_dash="dot")
    chart.update_xaxes(type="log", tickvals=rates, ticktext=[f"{rate * 100:g}%" for rate in rates])
    return chart.update_yaxes(tickformat=".0%", hoverformat=".1%", range=[0, 1.03])


def feature_drift(findings: "DriftReport", limit: float) -> go.Figure:
    shifts = findings.features[:MOST_LINES]
    colour = colours(shift.name for shift in shifts)
    traces = [
        go.Scatter(x=_periods(findings), y=shift.distances, name=text(shift.name), line_color=colour[shift.name])
        for shift in shifts
    ]
    chart = figure(traces, 320, _axis(findings), "Distance from usual", legend=BELOW)
    return chart.add_hline(limit, line_color=GREY, line_dash="dot").update_yaxes(range=[0, 1.03], hoverformat=".2f")


def alert_drift(findings: "DriftReport") -> go.Figure:
    assert findings.alerts
    trace = go.Scatter(x=_periods(findings), y=findings.alerts.distances, name="Flows that alert", line_color=RED)
    chart = figure([trace], 320, _axis(findings), "Flows that alert")
    chart.add_hline(findings.alerts.usual, line_color=GREY, line_dash="dot")
    return chart.update_yaxes(tickformat=".1%", rangemode="tozero")


def _periods(findings: "DriftReport") -> list:
    timed = [formatting.local(start) for start in findings.starts if start]
    return timed if all(findings.starts) else list(range(1, len(findings.starts) + 1))


def _axis(findings: "DriftReport") -> str:
    return f"Start of the period ({formatting.zone()})" if all(findings.starts) else "Period"
