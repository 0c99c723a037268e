"""Asking for a study."""

from collections.abc import Collection, Mapping, Sequence

from app.jobs import queue
from app.store import files
from app.store.database import db
from app.store.datasets import ready_datasets
from app.store.tables import Dataset, Job
from ml.errors import InputError
from ml.studies import STUDIES
from ml.studies.options import StudyOptions


def add_study(name: str, options: StudyOptions, sources: dict[str, list[int]], dataset: Dataset, user: str) -> Job:
    """Add a study's job to the current transaction. `sources` gives the ids of other datasets by their role."""
    wanted = {"study": name, "options": options.model_dump(), "sources": sources, "folder": files.new_name("studies")}
    return queue.add_job(
        "study", f"{STUDIES[name].title} study on {dataset.name}", user, dataset=dataset, request=wanted
    )


def start_study(
    name: str, options: StudyOptions, dataset_id: int | None, sources: Mapping[str, Collection[int]], user: str
) -> Job:
    datasets, roles = ready_datasets(), STUDIES[name].sources
    dataset = next((each for each in datasets if each.id == dataset_id), None)
    if not (dataset and dataset.is_labelled):
        raise InputError("Choose a dataset that has labels.")
    fitting = {role: [each.id for each in candidates(role, datasets, dataset)] for role in roles}
    for role, ids in sources.items():
        if unfit := set(ids) - set(fitting.get(role, ())):
            raise InputError(f"Dataset {min(unfit)} cannot be this study's {role}.")
    chosen = {role: [each for each in fitting[role] if each in sources.get(role, ())] for role in roles}
    if chosen and not any(chosen.values()):
        raise InputError(f"This study also needs something to test on; choose it under {' or '.join(chosen)}.")
    job = add_study(name, options, chosen, dataset, user)
    db.session.commit()
    return job


def candidates(role: str, datasets: Sequence[Dataset], own: Dataset | None) -> list[Dataset]:
    """The datasets that could be a study's source in a role."""
    return [each for each in datasets if each != own and (each.is_labelled if role == "target" else each.is_capture)]
