"""Tables and charts that compare evaluations: their metrics, their curves, and the differences by class."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from ml.models.evaluation_report import ClassMetrics, EvaluationReport, RankingMetrics
from ml.studies.result import Axis, CellFormat, Chart, ResultTable, Series, bars, table

if TYPE_CHECKING:
    from ml.models.model import TrainedModel

TIMED_FLOWS = 2_048
Evaluations = Mapping[str, EvaluationReport]
# Each headline metric's title, with its view and its key in that view.
HEADLINE_METRICS: dict[str, tuple[str, str, CellFormat]] = {
    "Accuracy": ("multiclass", "accuracy", "share"),
    "Macro F1": ("multiclass", "macro_f1", "share"),
    "Binary accuracy": ("binary", "accuracy", "share"),
    "Attacks flagged": ("binary", "recall", "share"),
    "Benign flagged": ("binary", "false_positive_rate", "share"),
    "ROC-AUC": ("binary", "roc_auc", "number"),
}
METRIC_COLUMNS = [(title, form) for title, (_, _, form) in HEADLINE_METRICS.items()]
METRICS_NOTE = "Accuracy and macro F1 count a flow as right only if its class is named."


def headline(evaluation: EvaluationReport) -> dict[str, float | None]:
    return {title: getattr(evaluation, view).metrics[name] for title, (view, name, _) in HEADLINE_METRICS.items()}


def scoring_speed(model: "TrainedModel") -> float:
    """Benign flows scored per second, each on its own, in the better of two passes."""
    values, passes = np.resize(model.benign, (TIMED_FLOWS, model.benign.shape[1])), []
    for _ in range(2):
        began = time.perf_counter()
        model.assess(values)
        passes.append(time.perf_counter() - began)
    return TIMED_FLOWS / min(passes)


def metrics_table(evaluations: Evaluations) -> ResultTable:
    rows = ([name, each.flows, *headline(each).values()] for name, each in evaluations.items())
    return table("Scores", [("Model", "text"), ("Test flows", "count"), *METRIC_COLUMNS], rows, METRICS_NOTE)


def roc_curves(title: str, rankings: Mapping[str, RankingMetrics], detected: str) -> Chart:
    return Chart(
        kind="lines",
        title=title,
        note="The area under each curve is in brackets.",
        x=Axis(title="Benign flagged", format="share", log=True),
        y=Axis(title=detected, format="share"),
        series=[
            Series(name=f"{name} ({each.roc_auc:.4f})", x=[*each.roc.x], y=[*each.roc.y])
            for name, each in rankings.items()
        ],
    )


def roc_chart(evaluations: Evaluations) -> Chart:
    return roc_curves("ROC", _rankings(evaluations), "Attacks flagged")


def precision_recall_chart(evaluations: Evaluations) -> Chart:
    return Chart(
        kind="lines",
        title="Precision and recall",
        note="Average precision is in brackets.",
        x=Axis(title="Recall", format="share"),
        y=Axis(title="Precision", format="share"),
        series=[
            Series(
                name=f"{name} ({each.average_precision:.4f})",
                x=[*each.precision_recall.x],
                y=[*each.precision_recall.y],
            )
            for name, each in _rankings(evaluations).items()
        ],
    )


def class_table(evaluations: Evaluations, figure: Literal["alerted", "recall", "f1"]) -> ResultTable:
    title, note = {
        "alerted": ("Flagged by class", "The share of each class's flows that alerted, under any name."),
        "recall": ("Recall by class", "The share of each class's flows that were given its name."),
        "f1": ("F1 by class", ""),
    }[figure]
    columns: list[tuple[str, CellFormat]] = [(name, "share") for name in evaluations]
    rows = ([name, *(row and getattr(row, figure) for row in rows)] for name, rows in _classes(evaluations).items())
    return table(title, [("Class", "text"), *columns], rows, note)


def class_differences(evaluations: Evaluations) -> Chart:
    """Each class's F1 against the first evaluation's."""
    first, *others = evaluations
    scores = {name: [row.f1 if row else None for row in rows] for name, rows in _classes(evaluations).items()}
    changes = {
        name: [None if f1 is None else f1 - base for f1 in rest]
        for name, (base, *rest) in scores.items()
        if base is not None
    }
    series = {name: [row[at] for row in changes.values()] for at, name in enumerate(others)}
    axis = Axis(title="Percentage points", format="points")
    return bars("Difference in F1 by class", axis, changes, {**series}, f"{', '.join(others)} against {first}.")


def _rankings(evaluations: Evaluations) -> dict[str, RankingMetrics]:
    return {name: ranking for name, each in evaluations.items() if (ranking := each.binary.rankings.get("model"))}


def _classes(evaluations: Evaluations) -> dict[str, list[ClassMetrics | None]]:
    held = [{row.name: row for row in each.multiclass.classes if row.support} for each in evaluations.values()]
    return {name: [rows.get(name) for rows in held] for rows in held for name in rows}
