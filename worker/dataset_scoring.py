"""Scores a dataset's traffic into a job's scratch folder, and then saves that as a run."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from app.store import site
from app.store.detection_coverage import Visibility
from app.store.events import add_event_file, supersede_events
from app.store.runs import add_segment, run_on
from app.store.tables import Dataset, StoredModel
from app.store.threat_lists import current_detectors
from app.triage.rescoring import save_scoring
from ml.detection.model_adapter import BatchScorer
from ml.events.storage import EventWriter, with_times
from ml.flows.receipt import FlowStream
from ml.flows.storage import write_table
from ml.pipeline.files import Scoring
from worker.attempt import Attempt


class DatasetScoring:
    """Making one does the work. `late` and `optional` are as for `Scoring`."""

    def __init__(
        self,
        attempt: Attempt,
        stream: FlowStream,
        scorer: BatchScorer | None,
        *,
        late: Callable[[Iterator[pa.Table]], Iterator[pa.Table]] = iter,
        optional: bool = False,
    ) -> None:
        self.table, self.events = attempt.scratch / "scored.parquet", attempt.scratch / "scored-events.parquet"
        with EventWriter(self.events) as events:
            self._scoring = Scoring(
                stream,
                model=scorer,
                behaviours=site.behaviour_settings(),
                extra=current_detectors(),
                on_progress=attempt.advance,
                optional=optional,
                late=late,
                on_events=lambda part: events.add(with_times(part)),
            )
            self._flows = write_table(self._scoring, self.table)
        self._warning = scorer and scorer.warning
        self.superseded: list[str] = []
        """The files to remove once what `save` did is committed."""

    def save(self, dataset: Dataset, model: StoredModel | None) -> dict[str, Any]:
        """Add the run and its incidents to the transaction, and return a scoring job's result."""
        scoring, run = self._scoring, run_on(dataset, "scoring", model)
        add_segment(run, self.table, self._flows)
        add_event_file(run, self.events)
        run.visibility = Visibility(
            blind_spots=scoring.blind_spots,
            partial_blind_spots=scoring.partial_blind_spots,
            inferred_home={str(network): why for network, why in scoring.inferred_home.items()},
        ).model_dump()
        save_scoring(run, scoring.incidents + scoring.leads)
        self.superseded = supersede_events(run)
        # A flow may be in several incidents.
        alerted = np.zeros(self._flows, bool)
        for incident in scoring.incidents:
            alerted[incident.rows] = True
        return {
            "visibility": run.visibility,
            "run": run.id,
            "flows": self._flows,
            "alerts": int(alerted.sum()),
            "incidents": len(scoring.incidents),
            "warning": self._warning,
        }
