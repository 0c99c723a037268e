"""The stages that files and live traffic share.

1. `with_verdicts`: the model scores a batch, in any thread.
2. `detect`: host context and the detectors read the flows and events in time order.
3. `conclude`: a batch's findings join incidents and become its columns.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ml.correlation.correlator import IncidentCorrelator
from ml.detection.baseline_leads import BaselineLeads
from ml.detection.contract import LEAD, Detector, DetectorSettings, Finding
from ml.detection.model_adapter import COLUMNS, MODEL, BatchScorer, model_findings
from ml.detection.registry import DETECTORS
from ml.detection.settings import BehaviourSettings
from ml.detection.source_blind_spots import blind_spots
from ml.detection.traffic_batch import Events, FlowNames, Traffic
from ml.flows.addresses import AddressCodec
from ml.flows.community_id import with_community_ids
from ml.flows.coverage import Coverage
from ml.flows.host_context import CONTEXT, LATENESS, HostContext, with_context
from ml.flows.records import FlowFlag, has, has_hosts_and_time, to_records
from ml.flows.table import PIECES, UNKNOWN, dialect_of
from ml.pipeline.findings import gathered, with_columns, with_model, without_rivals
from ml.pipeline.flow_matcher import FlowMatcher
from ml.pipeline.home import HomeInference
from ml.pipeline.name_enrichment import NameCache
from ml.runtime.threads import run_all

NAME_COLUMNS = ("service", "name", "client_software")
"""Scored flows have these where the source has events."""
_RECENT_CONNECTIONS = 2000
_WORTH_THREADS = 50_000
"""On fewer flows and events, the detectors spend most of their time in Python, which threads do not speed up."""


class Detected(NamedTuple):
    findings: list[Finding]
    assessed: list[tuple[str, str]]
    """The new assessments, as `FlowMatcher` names them."""
    changed: set[int]
    """The serials of the incidents and leads that they describe."""
    names: FlowNames
    context: np.ndarray | None
    """Of the flows that have ended."""


class _ActiveDetector(NamedTuple):
    detector: Detector
    settings: DetectorSettings
    read: Callable[[Traffic], Iterable[Finding]]


def _read_whole(running: _ActiveDetector, traffic: Traffic) -> tuple[Detector, list[Finding]]:
    return running.detector, list(running.read(traffic))


def unscored(batch: pa.Table) -> pa.Table:
    """A batch without the columns of an earlier scoring. Its names stay until events give others."""
    return _without(batch, (*CONTEXT, *COLUMNS))


def _without(batch: pa.Table, columns: Iterable[str]) -> pa.Table:
    return batch.drop_columns([name for name in columns if name in batch.schema.names])


def _with(batch: pa.Table, verdicts: pa.Table | None) -> pa.Table:
    if verdicts is not None:
        for name in COLUMNS:
            batch = batch.append_column(name, verdicts[name])
    return batch


def _slim(batch: pa.Table) -> pa.Table:
    return batch.select([name for name in batch.schema.names if name != PIECES and not dialect_of(name)])


class Pipeline:
    """The state of one stream. `slim` leaves out native, pieces and context columns."""

    def __init__(self, *, live: bool = False, slim: bool = False) -> None:
        self.addresses = AddressCodec([])
        self.correlator = IncidentCorrelator(self.addresses, live=live)
        self.home, self.matcher = HomeInference(self.addresses), FlowMatcher()
        self.coverage = Coverage()
        self._names, self._leads = NameCache(), BaselineLeads(self.addresses)
        self._context = None if slim else HostContext(LATENESS * live)
        self._running: dict[str, _ActiveDetector] = {}
        self._established = self._unanswered = 0.0

    def configure(
        self, model: BatchScorer | None, settings: BehaviourSettings | None, extra: Sequence[Detector] = ()
    ) -> None:
        """A detector whose own settings are unchanged keeps what it has seen. `extra` are not in the registry."""
        self.model, self.detectors, self._settings = model, (*DETECTORS, *extra), settings or BehaviourSettings()
        self.infers_home = "home_networks" not in self._settings.model_fields_set
        self.apply_home()
        earlier, self._running = self._running, {}
        for detector in self.detectors:
            own = getattr(self._settings, detector.id, None) or detector.settings()
            if detector.start and own.enabled:
                running = earlier.get(detector.id)
                if not (running and running.detector is detector and running.settings == own):
                    own = own.model_copy(deep=True)
                    running = _ActiveDetector(detector, own, detector.start(detector, own))
                self._running[detector.id] = running

    def apply_home(self) -> None:
        self.addresses.set_home([*self._settings.home_networks, *(self.home.networks if self.infers_home else ())])

    def blind_spots(self, event_kinds: Collection[str] | None) -> dict[str, str]:
        return blind_spots(self.coverage, event_kinds, (running.detector for running in self._running.values()))

    def records(self, batch: pa.Table, first_row: int) -> np.ndarray:
        return to_records(batch, first_row, self.addresses)

    def with_verdicts(self, batch: pa.Table) -> Callable[[], pa.Table]:
        """Show the model the next batch. The returned call gives the wanted columns, with the model's beside them."""
        batch = unscored(batch)
        if self.model and self.model.with_habits:
            # It scores in `conclude`, but must refuse flows that it cannot read before anything has counted them.
            if batch.num_rows:
                self.model.with_habits(batch.slice(0, 0))
            return lambda: with_community_ids(batch) if self._context else batch
        score = self.model.take_in(batch) if self.model and batch.num_rows else None

        def scored() -> pa.Table:
            table = with_community_ids(batch) if self._context else _slim(batch)
            return _with(table, score() if score else None)

        return scored

    def detect(self, flows: np.ndarray, events: Events, now: float, *, last: bool = False) -> Detected:
        """Take the next flows with hosts and times, in order of their ends, and the events up to them."""
        ended = flows.compress(~is_open) if (is_open := has(flows, FlowFlag.OPEN)).any() else flows
        context = self._context.add(ended, now) if self._context else None
        self._names.add(events)
        traffic = Traffic(flows, now, self.addresses, events, self._names.names(flows), self.coverage, last)
        detected = Detected([], [], set(), traffic.names, context)
        if not (len(flows) or len(events) or last):
            return detected
        self._mark_one_sided(flows)
        for finding in self._findings(traffic):
            traffic.findings.append(finding)
            if not finding.assessment:
                detected.findings.append(finding)
            elif self.correlator.has_room_for(finding):
                is_lead = finding.assessment.severity == LEAD
                if is_lead or not finding.detector.competition:
                    detected.changed.add(self.correlator.assess(finding).serial)
                if is_lead:
                    self._leads.note(finding)
                else:
                    detected.assessed.append(self.matcher.add(finding))
        detected.findings[:] = without_rivals(detected.findings, self.detectors)
        return detected

    def _findings(self, traffic: Traffic) -> Iterator[Finding]:
        """In the order of the detectors, whichever thread each ran in."""
        able = [running for running in self._running.values() if not running.detector.obstacle(self.coverage)]
        is_large = len(traffic.flows) + len(traffic.events) >= _WORTH_THREADS
        apart = [running for running in able if is_large and not running.detector.reads_findings]
        found = dict(run_all([partial(_read_whole, running, traffic) for running in apart])) if apart else {}
        for running in able:
            yield from found[running.detector] if running.detector in found else running.read(traffic)

    def conclude(
        self,
        batch: pa.Table,
        first_row: int,
        findings: Sequence[Finding] | None = None,
        context: np.ndarray | None = None,
        names: FlowNames | None = None,
    ) -> tuple[pa.Table, list[tuple[Finding, np.ndarray]]]:
        """A batch from `with_verdicts` with its final columns, and each finding with its flows' incidents.

        `findings` is None for flows without hosts. Those are written before the model can know whether it is out of
        its depth, and make few incidents anyway.
        """
        if names:
            batch = _without(batch, NAME_COLUMNS)
            for column in NAME_COLUMNS:
                batch = batch.append_column(column, pa.array(getattr(names, column), pa.string()))
        if self.model and self.model.with_habits and batch.num_rows:
            batch = _with(batch, self.model.take_in(batch)())
        scores, by_model = np.zeros(batch.num_rows, np.float32), []
        if self.model and "alert" in batch.schema.names:
            scores[:] = batch["score"].to_numpy()
            if batch["alert"].to_numpy().any():
                trusted = findings is None or not self.model.warning
                by_model = list(model_findings(self.records(batch, first_row), batch, self.model, trusted=trusted))
            batch = batch.drop_columns(list(COLUMNS))
        own = list(gathered(without_rivals(findings or [], self.detectors)))
        combined = list(with_model(own, by_model, scores, first_row))
        uncounted = self._with_leads((finding for finding in combined if not finding.counted), batch, first_row)
        joined = [(finding, self.correlator.add(finding)) for finding in uncounted]
        if names:
            for finding, serials in joined:
                own_names = names.name[finding.flows["row"] - first_row]
                for serial in np.unique(serials[own_names.astype(bool)]).tolist():
                    if incident := self.correlator.incidents.get(serial):
                        incident.add_names(own_names[serials == serial])
        batch = batch if self._context else _slim(batch)
        batch = batch if context is None else with_context(batch, first_row, context)
        return with_columns(batch, first_row, combined, scores), joined

    def _with_leads(self, findings: Iterable[Finding], batch: pa.Table, first_row: int) -> Iterator[Finding]:
        """The same findings, with leads in place of a site baseline's alerts on flows that have hosts and times."""
        with_habits = self.model and self.model.with_habits
        for finding in findings:
            if not (with_habits and finding.detector is MODEL and finding.policy.family == UNKNOWN):
                yield finding
                continue
            placed = has_hosts_and_time(finding.flows)
            if not placed.all():
                yield finding.where(~placed)
            if len(alerts := finding.where(placed)):
                flows = with_habits(batch.take(alerts.flows["row"] - first_row))
                yield from filter(self.correlator.has_room_for, self._leads.findings(alerts, flows))

    def _mark_one_sided(self, flows: np.ndarray) -> None:
        """Learn whether the sensor sees replies, from the connections that were evidently established."""
        established = (flows["flags"] & (FlowFlag.OPENED | FlowFlag.FAILED) == FlowFlag.OPENED) & (
            flows["src_packets"] > 0
        )
        decay = _RECENT_CONNECTIONS / max(self._established, _RECENT_CONNECTIONS)
        self._established = self._established * decay + np.count_nonzero(established)
        self._unanswered = self._unanswered * decay + np.count_nonzero(established & has(flows, FlowFlag.SILENT))
        if self._unanswered > self._established / 2 or not self.coverage.both_directions:
            flows["flags"] |= FlowFlag.ONE_SIDED
