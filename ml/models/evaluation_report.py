"""The schema of an evaluation, as model files, the database and `flowglass evaluate` hold it.

A metric that is undefined on the rows, such as recall with no attacks among them, is None.
"""

from pydantic import BaseModel


class Curve(BaseModel):
    x: list[float]
    y: list[float]


class RankingMetrics(BaseModel):
    """How well a score separates one class from the rest, at every threshold."""

    roc_auc: float
    average_precision: float
    roc: Curve
    precision_recall: Curve


class ClassMetrics(BaseModel):
    name: str
    support: int
    precision: float | None
    recall: float | None
    f1: float | None
    alerted: float | None
    """The share of the class's flows that alerted, under any family."""
    ranking: RankingMetrics | None


class MetricsView(BaseModel):
    """The binary or the multiclass view. Averages are over the classes that the rows hold."""

    metrics: dict[str, float | None]
    labels: list[str]
    confusion: list[list[int]]
    """Rows are true classes and columns are predictions, both in the order of `labels`."""
    classes: list[ClassMetrics]
    rankings: dict[str, RankingMetrics]
    """Overall curves: the model's score and each pathway's, or the micro-average over classes."""


class EvaluationReport(BaseModel):
    rows: str
    """Which rows the figures come from, in words."""
    flows: int
    seen: int
    """How many of them have the same inputs as a flow that the model was trained on."""
    binary: MetricsView
    multiclass: MetricsView
    pathways: dict[str, dict[str, int]]
    """For each true class, how many flows each combination of pathways alerted on."""
