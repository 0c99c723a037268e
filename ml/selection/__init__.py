"""Feature selectors, by name. Each is a function `(task, keep, progress) -> Choice`, loaded on first use."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask

SELECTORS = {
    "forest": "ml.selection.random_forest:choose",
    "imoa": "ml.selection.imoa:choose",
    "pso": "ml.selection.swarms:choose_pso",
    "ga": "ml.selection.genetic:choose",
    "gwo": "ml.selection.swarms:choose_gwo",
}


@dataclass
class SelectorResult:
    """A selector's result, by position among the task's features."""

    importances: Sequence[float]
    kept: Sequence[int]
    convergence: list[float] = field(default_factory=list)


class FeatureSelection(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    selector: str
    importances: dict[str, float]
    """Every candidate column, best first: Gini importance from the forest, mutual information from a search."""
    kept: list[str]
    """Best first."""
    convergence: list[float] = []
    """The best fitness so far after each iteration of a search; higher is better. The forest has none."""
    vif: dict[str, float] = {}
    """The variance inflation factor of each kept column among the others. Categories have none."""
    seconds: float = 0.0


def select(name: str, task: "TrainingTask", keep: int, progress: Progress) -> FeatureSelection:
    """Choose at most `keep` features from the task's training part."""
    from ml.selection.collinearity import inflation_factors

    choose = resolve_name(SELECTORS[name])
    began = time.monotonic()
    choice: SelectorResult = choose(task, keep, progress)
    seconds = time.monotonic() - began
    columns = [feature.column for feature in task.features]
    order = sorted(range(len(columns)), key=lambda index: -choice.importances[index])
    kept = [columns[index] for index in order if index in choice.kept]
    progress.log(f"Kept {len(kept)} of {len(columns)} features.")
    return FeatureSelection(
        selector=name,
        importances={columns[index]: choice.importances[index] for index in order},
        kept=kept,
        convergence=choice.convergence,
        vif=inflation_factors(task, kept),
        seconds=seconds,
    )
