"""Scored flows and their incidents, as DataFrames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ml.correlation.incidents import SEVERITIES, DetectedIncident
from ml.detection.settings import BehaviourSettings
from ml.flows.readers import ReadOptions
from ml.notebook.frames import Data, as_frame, opened, print_notes
from ml.runtime.terminal import progress_bar

if TYPE_CHECKING:
    from ml.notebook.models import Model

_COLUMNS = [
    *("severity", "family", "title", "flows", "score", "first_seen", "last_seen", "pathway", "evidence"),
    *("sources", "targets", "ports", "source_count", "target_count", "port_count"),
    *("domains", "indicators", "parts", "technique", "next_step", "priority", "priority_parts"),
]
_SHOWN = ["severity", "flows", "score", "title"]


@dataclass(eq=False)
class Scored:
    flows: pd.DataFrame
    """What `flowglass score` writes, and `incident`, the label in `incidents` of the worst that it is part of."""
    incidents: pd.DataFrame
    """Worst first."""
    receipt: dict[str, Any]

    def __repr__(self) -> str:
        counts = f"Flows: {len(self.flows):,}. Alerts: {self.flows['alert'].sum():,}."
        lines = [f"{counts} Incidents: {len(self.incidents):,}."]
        if len(self.incidents):
            lines.append(self.incidents[_SHOWN].to_string(max_rows=20, float_format="{:.2f}".format))
        return "\n".join(lines)


def score(
    data: Data,
    model: "Model | None" = None,
    *,
    behaviours: dict[str, Any] | None = None,
    threat_lists: Sequence[str | Path] | str | Path = (),
    capture_order: bool = False,
    **options: Any,
) -> Scored:
    """Score every flow, by the behaviours and any model, and group the alerts into incidents.

    `behaviours` tunes them, as in `{"port_scan": {"ports": 50}}`. `threat_lists` names files of indicators to match.
    Other options are those of `read`.
    """
    from ml.detection.intel.detector import detectors_for
    from ml.models.scorer import file_scorer
    from ml.pipeline.files import Scoring

    read, settings = ReadOptions(**options), BehaviourSettings.model_validate(behaviours or {})
    lists = [threat_lists] if isinstance(threat_lists, str | Path) else threat_lists
    extra, notes = detectors_for([Path(each).expanduser() for each in lists])
    with opened(data) as source, progress_bar("Scoring") as progress:
        scorer = file_scorer(model.fitted, source.paths, read, capture_order=capture_order) if model else None
        scoring = Scoring(
            source.paths,
            model=scorer,
            read=read,
            behaviours=settings,
            on_progress=progress.advance,
            slim=True,
            extra=extra,
        )
        flows = as_frame(scoring)
        flows.index = source.labels(scoring.receipt, read)
    owners = np.full(len(flows), -1)
    for number, incident in reversed(list(enumerate(scoring.incidents))):
        owners[incident.rows] = number
    flows["incident"] = pd.arrays.IntegerArray(owners, owners < 0)
    scoring.receipt.notes += notes
    print_notes(scoring.receipt)
    return Scored(flows, _table_of(scoring.incidents), scoring.receipt.as_json())


def _table_of(incidents: list[DetectedIncident]) -> pd.DataFrame:
    table = pd.DataFrame(map(vars, incidents), columns=_COLUMNS).rename_axis("incident")
    times = {name: pd.to_datetime(table[name], utc=True) for name in ("first_seen", "last_seen")}
    return table.assign(**times).astype({"severity": pd.CategoricalDtype(SEVERITIES, ordered=True)})
