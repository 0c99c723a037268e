"""What a person can do with datasets."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from app.jobs import queue
from app.jobs.actions import start_reading
from app.store import datasets as store
from app.store import files
from app.store.database import changed, db, settings
from app.store.site import audit
from app.store.tables import Dataset, Job, Run
from app.web import forms
from ml.errors import InputError
from ml.flows.readers.limits import MEMBERS
from ml.flows.readers.options import ReadOptions


def uploaded_datasets() -> sa.Select[Dataset]:
    return sa.select(Dataset).where(Dataset.state != "uploading").order_by(Dataset.id.desc())


def latest_jobs(dataset: Dataset) -> dict[str, Job]:
    """The last of each kind of job that follows an upload."""
    own = sa.select(Job).where(Job.dataset_id == dataset.id, Job.kind.in_(("read", "profile", "score")))
    return {job.kind: job for job in db.session.scalars(own.order_by(Job.id))}


def latest_scoring(dataset: Dataset) -> Run | None:
    return db.session.scalar(sa.select(Run).filter_by(dataset_id=dataset.id, kind="scoring").order_by(Run.id.desc()))


def features_named(dataset: Dataset, words: str) -> list[dict[str, Any]]:
    return [
        feature for feature in dataset.profile.get("features", []) if words.casefold() in feature["name"].casefold()
    ]


def begin_upload(name: str) -> Dataset:
    dataset = store.new_dataset(name)
    db.session.commit()
    return dataset


def add_file(dataset: Dataset, name: str, write: Callable[[Path, int], None]) -> None:
    """Add a file, unless the dataset has it already. `write` is given a path and the most bytes that it may write."""
    _require_uploading(dataset)
    name, most = forms.file_name(name), settings().most_upload_bytes
    earlier = store.upload_sizes(dataset)
    # A file that is sent again, as after a lost reply, takes no more room.
    repeated = max((size for each, size in earlier if each == name), default=0)
    with files.scratch_folder() as folder:
        write(path := folder / name, max(most - sum(size for _, size in earlier), repeated))
        _require_uploading(dataset)
        if store.has_upload(dataset, path):
            return
        earlier = store.upload_sizes(dataset)
        if len(earlier) >= MEMBERS:
            raise InputError(f"A dataset may have {MEMBERS:,} files; upload the rest as another.")
        if path.stat().st_size + sum(size for _, size in earlier) > most:
            raise InputError(f"{name} would take the dataset past the upload limit; upload it as another.")
        with store.adding_upload(dataset, len(earlier), name) as target:
            path.replace(target)


def _require_uploading(dataset: Dataset) -> None:
    if db.session.scalar(sa.select(Dataset.state).filter_by(id=dataset.id)) != "uploading":
        raise InputError("This dataset's upload has ended; upload more files as another.")


def finish_upload(dataset: Dataset, user: str) -> None:
    """Have the files read. A second call adds nothing."""
    if not store.upload_sizes(dataset):
        raise InputError("No file was uploaded; choose one or more.")
    if changed(sa.update(Dataset).filter_by(id=dataset.id, state="uploading").values(state="uploaded")):
        audit(user, "uploaded a dataset", dataset.name)
        queue.submit("read", f"Read {dataset.name}", user, dataset=dataset)
    db.session.refresh(dataset)


def read_again(dataset: Dataset, options: ReadOptions, user: str) -> Job:
    if dataset.state == "uploading":
        raise InputError("Finish this dataset's upload first.")
    audit(user, "changed how a dataset is read", dataset.name)
    return start_reading(dataset, options.model_dump(mode="json"), user)


def rename(dataset: Dataset, name: str) -> None:
    dataset.name = name
    changed(sa.update(Run).where(Run.dataset_id == dataset.id, Run.kind != "test").values(name=name))
    db.session.commit()


def delete(dataset: Dataset, user: str) -> None:
    """Delete a dataset and cancel its jobs. Its models and incidents stay."""
    queue.cancel(Job.dataset_id == dataset.id)
    if dataset.state != "uploading":
        audit(user, "deleted a dataset", dataset.name)
    store.delete_dataset(dataset)
