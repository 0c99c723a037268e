"""The site's own traffic, as something to adapt a model to: a dataset, a scoring run, or a sensor's last hours."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from app.adaptation.presumed_benign import PresumedBenignFlows, suspect_rows
from app.store.database import db, now
from app.store.datasets import open_flows, ready_datasets
from app.store.site import all_sensors
from app.store.tables import Dataset, Run, Sensor
from app.web import formatting
from ml.adaptation.sampling import ROW, InMemoryStream, numbered, readable_by
from ml.errors import InputError
from ml.flows.receipt import FlowStream
from ml.flows.table import needs_pieces

if TYPE_CHECKING:
    from ml.models.model import TrainedModel

MOST_HOURS = 24 * 31
LISTED_RUNS = 30
_TABLES: dict[str, Any] = {"dataset": Dataset, "run": Run, "sensor": Sensor}


class TrafficSource(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: str = Field(
        pattern=r"^(dataset|run|sensor)-[0-9]{1,9}$", title="Traffic", description="Such as sensor-1 or dataset-4."
    )
    hours: float = Field(
        default=24, gt=0, le=MOST_HOURS, title="Hours", description="For a sensor, how far back from now to read."
    )

    @property
    def record(self) -> Dataset | Run | Sensor:
        kind, number = self.source.split("-")
        record = db.session.get(_TABLES[kind], int(number))
        if record is None or (isinstance(record, Dataset) and record.state != "ready"):
            raise InputError(f"There is no {kind} {number} with flows to read; choose other traffic.")
        return record

    @property
    def name(self) -> str:
        record = self.record
        return f"the last {self.hours:g} h of {record.name}" if isinstance(record, Sensor) else record.name

    @property
    def synthetic(self) -> bool:
        return not isinstance(record := self.record, Sensor) and record.synthetic

    def flows(self, model: "TrainedModel | None", most: int, *, suspect: bool = False) -> tuple[FlowStream, Run | None]:
        """Its ordinary flows for a model, or else for a new baseline, and the run in which their `row` counts.

        Stored flows are thinned to `most`. A dataset is read whole, with `suspect` even flows of confirmed attacks.
        """
        record, dialect = self.record, model.dialect if model else None
        if isinstance(record, Dataset):
            runs = db.session.scalars(sa.select(Run).filter_by(dataset_id=record.id, kind="scoring")).all()
            left_out = suspect_rows({} if suspect else {run.id: 0 for run in runs})
            stream = open_flows(record, names=model.reads_names if model else True, pieces=needs_pieces(dialect))
            return _FilteredStream(stream, left_out), None
        ordinary = (
            PresumedBenignFlows.of(record)
            if isinstance(record, Run)
            else PresumedBenignFlows.since(record, now() - self._span)
        )
        if not ordinary.count:
            raise InputError(f"No ordinary flow is stored for {self.name}; choose other traffic, or more hours.")
        return InMemoryStream(readable_by(dialect, ordinary.flows(most))), ordinary.origin

    @property
    def _span(self) -> timedelta:
        return timedelta(hours=self.hours)


def sources() -> dict[str, list[tuple[str, str]]]:
    """Each source and its name, by kind."""
    runs = db.session.scalars(sa.select(Run).filter_by(kind="scoring").order_by(Run.id.desc()).limit(LISTED_RUNS))
    return {
        "Sensors": [(f"sensor-{sensor.id}", sensor.name) for sensor in all_sensors()],
        "Datasets": [(f"dataset-{dataset.id}", formatting.source(dataset)) for dataset in ready_datasets()],
        "Scoring runs": [
            (f"run-{run.id}", f"{formatting.source(run)}, scored {formatting.moment(run.created)}") for run in runs
        ],
    }


@dataclass
class _FilteredStream:
    """A stream of flows with row numbers added and some rows left out."""

    stream: FlowStream
    rows: np.ndarray

    def __post_init__(self) -> None:
        self.receipt = self.stream.receipt

    @property
    def fraction_read(self) -> float:
        return self.stream.fraction_read

    def __iter__(self) -> Iterator[pa.Table]:
        for batch in filter(len, numbered(self.stream)):
            rows = batch[ROW].to_numpy()
            near = self.rows[slice(*np.searchsorted(self.rows, [rows[0], rows[-1] + 1]))]
            yield batch.filter(~np.isin(rows, near))
