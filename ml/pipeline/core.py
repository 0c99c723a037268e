"""The stages that files and live traffic share.

1. `with_verdicts`: the model scores a batch, in any thread.
2. `detect`: host context and the detectors read the flows in time order.
3. `conclude`: a batch's findings join incidents and become its columns.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from ml.correlation.correlator import IncidentCorrelator
from ml.detection.contract import DetectorSettings, Finding, Traffic
from ml.detection.model_adapter import COLUMNS, BatchScorer, model_findings
from ml.detection.registry import DETECTORS
from ml.detection.settings import BehaviourSettings
from ml.flows.addresses import AddressBook
from ml.flows.community_id import with_community_ids
from ml.flows.host_context import CONTEXT, LATENESS, HostContext, with_context
from ml.flows.records import FlowFlag, has, to_records
from ml.flows.table import PIECES, dialect_of
from ml.pipeline.findings import gathered, with_columns, with_model, without_rivals

_RECENT_CONNECTIONS = 2000


def unscored(batch: pa.Table) -> pa.Table:
    """A batch without the columns of an earlier scoring."""
    return batch.drop_columns([name for name in (*CONTEXT, *COLUMNS) if name in batch.schema.names])


class Pipeline:
    """The state of one stream. `slim` leaves out native, pieces and context columns."""

    def __init__(
        self, model: BatchScorer | None, settings: BehaviourSettings | None, *, live: bool = False, slim: bool = False
    ) -> None:
        self.addresses = AddressBook([])
        self.correlator = IncidentCorrelator(self.addresses, live=live)
        self.detectors = DETECTORS
        self._context = None if slim else HostContext(LATENESS * live)
        self._running: dict[str, tuple[DetectorSettings, Callable[[Traffic], Iterable[Finding]] | None]] = {}
        self._established = self._unanswered = 0.0
        self.configure(model, settings)

    def configure(self, model: BatchScorer | None, settings: BehaviourSettings | None) -> None:
        """A detector whose own settings are unchanged keeps what it has seen."""
        self.model, settings = model, settings or BehaviourSettings()
        self.addresses.set_home(settings.home_networks)
        for detector in self.detectors:
            own = getattr(settings, detector.id).model_copy(deep=True)
            if detector.start and (detector.id not in self._running or self._running[detector.id][0] != own):
                self._running[detector.id] = own, detector.start(detector, own) if own.enabled else None

    def records(self, batch: pa.Table, first_row: int) -> np.ndarray:
        return to_records(batch, first_row, self.addresses)

    def with_verdicts(self, batch: pa.Table) -> Callable[[], pa.Table]:
        """Show the model the next batch. The returned call gives the wanted columns, with the model's beside them."""
        batch = unscored(batch)
        score = self.model.take_in(batch) if self.model and batch.num_rows else None

        def scored() -> pa.Table:
            if self._context:
                table = with_community_ids(batch)
            else:
                table = batch.select([name for name in batch.schema.names if name != PIECES and not dialect_of(name)])
            if score and (verdicts := score()) is not None:
                for name in COLUMNS:
                    table = table.append_column(name, verdicts[name])
            return table

        return scored

    def detect(self, traffic: Traffic) -> tuple[list[Finding], np.ndarray | None]:
        """The new findings, and the host context of the flows that have ended."""
        flows = traffic.flows
        ended = flows.compress(~is_open) if (is_open := has(flows, FlowFlag.OPEN)).any() else flows
        context = self._context.add(ended, traffic.now) if self._context else None
        if not len(flows):
            return [], context
        self._mark_one_sided(flows)
        findings = [finding for _, read in self._running.values() if read for finding in read(traffic)]
        return without_rivals(findings, self.detectors), context

    def conclude(
        self, batch: pa.Table, first_row: int, findings: Sequence[Finding] | None, context: np.ndarray | None
    ) -> tuple[pa.Table, list[tuple[Finding, np.ndarray]]]:
        """A batch from `with_verdicts` with its final columns, and each finding with its flows' incidents.

        `findings` is None for flows without hosts. Those are written before the model can know whether it is out of
        its depth, and make few incidents anyway.
        """
        scores, by_model = np.zeros(batch.num_rows, np.float32), []
        if self.model and "alert" in batch.schema.names:
            scores[:] = batch["score"].to_numpy()
            if batch["alert"].to_numpy().any():
                trusted = findings is None or not self.model.warning
                by_model = list(model_findings(self.records(batch, first_row), batch, self.model, trusted=trusted))
            batch = batch.drop_columns(list(COLUMNS))
        own = list(gathered(without_rivals(findings or [], self.detectors)))
        combined = list(with_model(own, by_model, scores, first_row))
        joined = [(finding, self.correlator.add(finding)) for finding in combined if not finding.counted]
        batch = batch if context is None else with_context(batch, first_row, context)
        return with_columns(batch, first_row, combined, scores), joined

    def _mark_one_sided(self, flows: np.ndarray) -> None:
        """Learn whether the sensor sees replies, from the connections that were evidently established."""
        established = (flows["flags"] & (FlowFlag.OPENED | FlowFlag.FAILED) == FlowFlag.OPENED) & (
            flows["src_packets"] > 0
        )
        decay = _RECENT_CONNECTIONS / max(self._established, _RECENT_CONNECTIONS)
        self._established = self._established * decay + np.count_nonzero(established)
        self._unanswered = self._unanswered * decay + np.count_nonzero(established & has(flows, FlowFlag.SILENT))
        if self._unanswered > self._established / 2:
            flows["flags"] |= FlowFlag.ONE_SIDED
