"""The flows that a model's report lists for review, as its dataset holds them."""

from collections.abc import Sequence
from typing import Any

from app.jobs.actions import last_read
from app.store import files
from app.store.models import held_out, lineage
from app.store.tables import Dataset, StoredModel
from ml.flows.storage import FlowFileReader
from ml.models.manifest import SuspectFlows


def suspects_of(model: StoredModel) -> SuspectFlows:
    return SuspectFlows.model_validate(model.report.get("suspect_flows") or {})


def training_dataset(model: StoredModel) -> Dataset | None:
    """The dataset that a model was trained on here, unless it has been deleted or its rows may have changed since."""
    for each in lineage(model):
        if (run := held_out(each)) and each.manifest["data_hash"] == model.manifest["data_hash"]:
            read = run.dataset and last_read(run.dataset)
            return None if read and read.created > each.created else run.dataset
    return None


def flows_in(dataset: Dataset | None, rows: list[int], columns: Sequence[str] | None = None) -> dict[int, Any]:
    """The fields of each of these rows that the dataset has."""
    if not (dataset and dataset.file):
        return {}
    stored = FlowFileReader(files.path_of(dataset.file))
    rows = [row for row in rows if row < stored.flows]
    # A table of no columns has no rows either.
    found = stored.rows(rows, columns).to_pylist() or [{}] * len(rows)
    return dict(zip(rows, found, strict=True))
