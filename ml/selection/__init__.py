"""Feature selectors. Each is a module with `rank(task, progress)`, which returns one importance per feature."""

from importlib import import_module
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task

SELECTORS = {"forest": "ml.selection.forest"}


class Selection(BaseModel):
    selector: str
    importances: dict[str, float]
    """Every candidate column, best first."""
    kept: list[str]


def select(selector: str, task: "Task", keep: int, progress: Progress) -> Selection:
    importances = import_module(SELECTORS[selector]).rank(task, progress)
    columns = [feature.column for feature in task.features]
    ranked = dict(sorted(zip(columns, importances, strict=True), key=lambda pair: -pair[1]))
    progress.log(f"Kept {min(keep, len(ranked))} of {len(ranked)} features.")
    return Selection(selector=selector, importances=ranked, kept=list(ranked)[:keep])
