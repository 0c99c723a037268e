"""Asking for a study."""

from app.jobs import queue
from app.store import files
from app.store.tables import Dataset, Job
from ml.evaluation.studies import STUDIES
from ml.evaluation.studies.options import StudyOptions


def add_study(name: str, options: StudyOptions, sources: dict[str, list[int]], dataset: Dataset, user: str) -> Job:
    """Add a study's job to the current transaction. `sources` gives the ids of other datasets by their role."""
    wanted = {"study": name, "options": options.model_dump(), "sources": sources, "folder": files.new_name("studies")}
    return queue.add_job(
        "study", f"{STUDIES[name].title} study on {dataset.name}", user, dataset=dataset, request=wanted
    )
