"""A dataset's files."""

import filecmp
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.tables import Dataset
from ml.flows.event_streams import WithStoredEvents
from ml.flows.readers import ReadOptions, read_flows
from ml.flows.receipt import EventStream, FlowStream


def new_dataset(name: str, *, synthetic: bool = False) -> Dataset:
    dataset = Dataset(name=name, folder=files.new_name("uploads"), synthetic=synthetic)
    db.session.add(dataset)
    return dataset


def adding_upload(dataset: Dataset, position: int, name: str) -> AbstractContextManager[Path]:
    """Yields where to write an uploaded file. Each has a numbered folder, which keeps order and lets names repeat."""
    return files.storing(f"{dataset.folder}/{position:05}/{name}")


def has_upload(dataset: Dataset, file: Path) -> bool:
    """Whether a file of this name and content has been uploaded already."""
    wanted = (file.name, file.stat().st_size)
    alike = [name for name, size in files.listed(dataset.folder).items() if (Path(name).name, size) == wanted]
    return any(filecmp.cmp(file, files.path_of(name), shallow=False) for name in alike)


def upload_sizes(dataset: Dataset) -> list[tuple[str, int]]:
    return [(Path(name).name, size) for name, size in files.listed(dataset.folder).items()]


def uploads(dataset: Dataset) -> list[Path]:
    return list(map(files.path_of, files.listed(dataset.folder)))


def flow_files(dataset: Dataset) -> list[Path]:
    """What to read for a dataset's flows. A capture is metered again, since a model may need another profile."""
    return uploads(dataset) if dataset.is_capture or not dataset.file else [files.path_of(dataset.file)]


def open_flows(dataset: Dataset, *, names: bool = False, pieces: bool = False) -> FlowStream:
    """With `names`, the flows have those that its events give them."""
    if not names:
        return read_flows(flow_files(dataset), pieces=pieces)
    from ml.pipeline.named_flows import NamedFlows

    return NamedFlows(open_traffic(dataset, pieces=pieces))


def open_traffic(dataset: Dataset, *, pieces: bool) -> EventStream:
    """Its flows with its events, as its uploaded files would give them."""
    if not dataset.receipt.get("flows") or (dataset.is_capture and dataset.has_unread_events):
        return read_flows(
            uploads(dataset), ReadOptions.model_validate(dataset.read_options), pieces=pieces, events=True
        )
    stream = read_flows(flow_files(dataset), pieces=pieces)
    stream.receipt.local_addresses = dataset.receipt.get("local_addresses")
    return WithStoredEvents(stream, files.path_of(dataset.event_file)) if dataset.event_file else stream


def flow_schema(dataset: Dataset) -> pa.Schema:
    return pq.read_schema(files.path_of(dataset.file or ""))


def ready_datasets() -> Sequence[Dataset]:
    return db.session.scalars(sa.select(Dataset).filter_by(state="ready").order_by(Dataset.id.desc())).all()


def delete_dataset(dataset: Dataset) -> None:
    db.session.delete(dataset)
    db.session.commit()
    files.remove(dataset.folder, dataset.file, dataset.event_file)
