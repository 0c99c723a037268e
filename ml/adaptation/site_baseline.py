"""Learns a site baseline from a sensor's stored flows, and tries one on later flows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ml.adaptation.sampling import InMemoryStream, labelled_as
from ml.detection.settings import without_behaviours
from ml.flows.receipt import Receipt
from ml.flows.records import numbers
from ml.flows.table import BENIGN, COMMON
from ml.models.calibration import DEFAULT_BUDGET
from ml.models.model import TrainedModel
from ml.models.train_options import TrainOptions
from ml.pipeline.core import NAME_COLUMNS
from ml.pipeline.files import Scoring
from ml.runtime.progress import Progress
from ml.training import Trained, read_examples, train_on

WEEK_HOURS = 168


class BaselineTrial(BaseModel):
    """What a baseline raised by itself on some flows."""

    flows: int
    alerts: int
    leads: int
    incidents: int
    hosts: int
    """The inside hosts that began a flow."""
    hours: float

    @property
    def alert_rate(self) -> float:
        return self.alerts / max(self.flows, 1)

    @property
    def incidents_per_host_week(self) -> float:
        return self.incidents * WEEK_HOURS / max(self.hosts * self.hours, 1)


def learn_baseline(
    flows: pa.Table,
    name: str,
    home: Sequence[str],
    progress: Progress | None = None,
    *,
    false_alarms: float = DEFAULT_BUDGET,
    seed: int = 0,
    detectors: Sequence[str] = (),
) -> Trained:
    """Take every one of these scored flows as normal. It reads only the columns that all sources share, and names."""
    options = TrainOptions(recipe="site-baseline", false_alarms=false_alarms, seed=seed, detectors=list(detectors))
    progress = progress or Progress()
    shared = flows.select([column for column in (*COMMON, *NAME_COLUMNS) if column in flows.column_names])
    benign = pa.repeat(BENIGN, flows.num_rows)
    stream = InMemoryStream(labelled_as(shared, benign, benign), Receipt(home_networks=list(map(str, home))))
    return train_on(*read_examples(stream, options, progress, normal=True), name, options, progress)


def try_baseline(model: TrainedModel, flows: pa.Table, home: Sequence[str]) -> BaselineTrial:
    """Score flows that have been scored before, with the names that they were given then."""
    settings = without_behaviours(home_networks=home)
    scoring = Scoring(InMemoryStream(flows), model=model.scorer(), behaviours=settings, slim=True)
    alerts = sum(int(batch["alert"].to_numpy().sum()) for batch in scoring)
    clients = flows["src_ip"].drop_null().unique().to_pylist() if "src_ip" in flows.column_names else []
    times = numbers(flows, "time", np.nan, "f8") / 3.6e9
    return BaselineTrial(
        flows=flows.num_rows,
        alerts=alerts,
        leads=len(scoring.leads),
        incidents=len(scoring.incidents),
        hosts=sum(map(scoring.addresses.is_home, clients)),
        hours=np.nanmax(times) - np.nanmin(times) if np.isfinite(times).any() else 0,
    )
