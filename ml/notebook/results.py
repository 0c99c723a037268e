"""Evaluations and explanations, as DataFrames."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ml.evaluation.summary import summary
from ml.models.evaluation_report import EvaluationReport


@dataclass(eq=False)
class Evaluation:
    details: EvaluationReport
    """Everything that `flowglass evaluate --json` prints, and the curves."""

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each metric, in the `binary` and the `multiclass` view."""
        views = {"binary": self.details.binary.metrics, "multiclass": self.details.multiclass.metrics}
        return pd.DataFrame(views, dtype=float)

    @property
    def classes(self) -> pd.DataFrame:
        """A row for each class that the flows hold. `alerted` counts an alert under any family."""
        rows = [row.model_dump(exclude={"ranking"}) for row in self.details.multiclass.classes if row.support]
        return pd.DataFrame(rows).set_index("name").rename_axis("class")

    @property
    def confusion(self) -> pd.DataFrame:
        """Flows by their true class and the family that they were given."""
        view = self.details.multiclass
        return pd.DataFrame(view.confusion, pd.Index(view.labels, name="class"), pd.Index(view.labels, name="family"))

    def __repr__(self) -> str:
        return "\n".join(summary(self.details))


@dataclass(eq=False)
class Explanation:
    details: dict[str, Any]
    """Everything that `flowglass explain --json` prints."""

    @property
    def reason(self) -> str:
        return self.details["reason"]

    @property
    def features(self) -> pd.DataFrame:
        """Strongest first. A positive `weight` pushes toward an alert."""
        table = pd.DataFrame(self.details["features"]).set_index("name").rename_axis("feature")
        return table.filter(["weight", "condition", "value", "unit", "benign", "column", "meaning"])

    def __repr__(self) -> str:
        from ml.explain.flow import lines_of

        return "\n".join(lines_of(self.details))
