"""Drives the pipeline with flows as they come, and lets incidents grow in place."""

import secrets
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.correlation.incidents import DetectedIncident, worst_first
from ml.correlation.priority import prioritised
from ml.detection.contract import Detector, Finding
from ml.detection.model_adapter import BatchScorer
from ml.detection.settings import BehaviourSettings
from ml.detection.traffic_batch import Events, FlowNames
from ml.events.table import no_events
from ml.flows.coverage import Coverage
from ml.flows.hash_keys import key_of
from ml.flows.host_context import LATENESS
from ml.flows.records import FlowFlag, has_hosts_and_time, join, numbers, time_reached
from ml.flows.table import CONNECTION, CORE, IDENTITY, SYN, TCP
from ml.pipeline.core import NAME_COLUMNS, Pipeline
from ml.pipeline.findings import gathered, without_rivals
from ml.pipeline.flow_cache import FlowStateCache

RECENT_FLOWS = 200_000
"""How many ended flows are kept, so that a later assessment can still find them."""
_CLOCK_RECORDS = 64
"""The fewest recent records from which the traffic's time is taken."""


class LiveScoring:
    """Call `feed` about once a second. `model`, `behaviours` and `extra` detectors may be replaced between calls.

    In each competition of detectors, a flow joins one incident, once, and stays there. It may join while it is still
    open, through a snapshot, and then keeps that family whatever the model says at its end. It may also join after it
    was returned as benign, when a detector becomes sure of an attack that the flow began. An incident's `rows` hold
    only the rows added since it was last reported, and an open flow has no row yet.
    """

    def __init__(
        self, *, model: BatchScorer | None = None, behaviours: BehaviourSettings | None = None, first_row: int = 0
    ) -> None:
        self.model, self.behaviours, self.next_row = model, behaviours, first_row
        self.extra: Sequence[Detector] = ()
        self.leads: list[DetectedIncident] = []
        """Those that the last call of `feed` found or changed. One that becomes an incident keeps its key."""
        self._pipeline = Pipeline(live=True)
        self._pipeline.configure(model, behaviours)
        self.inferred_home = self._pipeline.home.networks
        self._recent_flows: deque[np.ndarray] = deque()
        self._event_kinds: set[str] = set()
        self._correlator = self._pipeline.correlator
        self._open = FlowStateCache()
        self._members: defaultdict[str, FlowStateCache] = defaultdict(FlowStateCache)
        # Keys must not repeat when a sensor restarts and carries on with the same table.
        self._run = secrets.token_hex(4)
        self._recent_ends, self._reached = np.empty(0), -np.inf
        self._clock = 0.0
        self._changed: set[int] = set()

    def feed(
        self, batch: pa.Table, now: datetime, events: pa.Table | None = None
    ) -> tuple[pa.Table, list[DetectedIncident]]:
        """Take ended flows and snapshots; return the ended flows, scored, and the incidents that are new or changed.

        A source that has events gives them with every call, even if there are none.
        """
        self._pipeline.configure(self.model, self.behaviours, self.extra)
        if batch.num_rows:
            self._pipeline.coverage = Coverage.of(batch.schema)
        self._clock, self._changed = now.timestamp(), set()
        snapshot = np.zeros(batch.num_rows, bool)
        if "end_reason" in batch.schema.names:
            snapshot = pc.equal(batch["end_reason"].cast(pa.string()), "checkpoint").fill_null(False).to_numpy()
        ended = self._pipeline.with_verdicts(batch.filter(~snapshot) if snapshot.any() else batch)()
        first_row, self.next_row = self.next_row, self.next_row + ended.num_rows

        records, ids = self._identify(batch, snapshot, first_row)
        findings, context, names = self._detect(records, ids, events)
        context["row"] = self._open.get(context["row"])[0]["row"]
        current, others = list(self._update_members(records, ids)), []
        for finding in findings:
            entries, known = self._open.get(finding.flows["row"])
            free = ~self._members[finding.detector.exclusive_within].get(finding.flows["row"])[1]
            free &= known | (finding.flows["row"] >= 0)
            others.append(finding.where(free & (entries["row"] < first_row)))
            ending = np.flatnonzero(free & (entries["row"] >= first_row))
            current.append(finding.take(ending))
            current[-1].flows["row"] = entries["row"][ending]

        scored, joined = self._pipeline.conclude(ended, first_row, current, context, None if events is None else names)
        for finding, serials in joined:
            self._remember(finding, ids[finding.flows["row"] - first_row], serials)
        for finding in gathered(others):
            flow_ids = finding.flows["row"].copy()
            finding.flows["row"] = self._open.get(flow_ids)[0]["row"]
            self._remember(finding, flow_ids, self._correlator.add(finding))
        reports = [self._correlator.incidents[serial].report() for serial in self._changed]
        reports = prioritised(reports, self._pipeline.addresses.is_home)
        self._expire()
        reports = worst_first([replace(report, key=f"{self._run}-{report.key}") for report in reports])
        self.leads = [report for report in reports if report.lead]
        return scored, [report for report in reports if not report.lead]

    @property
    def coverage(self) -> Coverage:
        """That of the latest flows."""
        return self._pipeline.coverage

    def blind_spots(self, *, packets: bool) -> dict[str, str]:
        """Why some detectors cannot work on what has come so far, which is from packets or from records."""
        return self._pipeline.blind_spots(None if packets else self._event_kinds)

    def incidents_of(self, snapshots: pa.Table) -> dict[str, np.ndarray]:
        """For each incident's key, the positions of those earlier snapshots whose flows have joined it."""
        ids = _identities(snapshots, self._pipeline.records(snapshots, 0))
        found = (members.get(ids)[0]["serial"] for members in self._members.values())
        return {f"{self._run}-{one}": np.flatnonzero(each == one) for each in found for one in np.unique(each) if one}

    def _identify(self, batch: pa.Table, snapshot: np.ndarray, first_row: int) -> tuple[np.ndarray, np.ndarray]:
        """Records and ids: of the ended flows in order, then of the last snapshot of each open flow."""
        records = self._pipeline.records(batch, 0)
        records["row"] = np.where(snapshot, -1, first_row + np.cumsum(~snapshot) - 1)
        records["flags"][snapshot] |= FlowFlag.OPEN
        identities = _identities(batch, records)

        finals, snapshots = np.flatnonzero(~snapshot), np.flatnonzero(snapshot & has_hosts_and_time(records))[::-1]
        snapshots = snapshots[np.unique(identities[snapshots], return_index=True)[1]]
        snapshots = np.sort(snapshots[~np.isin(identities[snapshots], identities[finals])])
        entries, known = self._open.get(identities[snapshots])
        snapshots = snapshots[np.where(known, entries["row"] < 0, np.cumsum(~known) <= self._open.room)]
        entries, known = self._open.get(identities[finals])
        awaited = finals[known & (entries["row"] < 0)]
        awaited = awaited[np.unique(identities[awaited], return_index=True)[1]]
        ids = np.where(snapshot, identities, records["row"])
        ids[awaited] = identities[awaited]
        followed, index = np.concatenate([awaited, snapshots]), np.concatenate([finals, snapshots])
        self._open.put(ids[followed], self._clock, row=records["row"][followed])
        return records.take(index), ids[index]

    def _detect(
        self, records: np.ndarray, ids: np.ndarray, table: pa.Table | None
    ) -> tuple[list[Finding], np.ndarray, FlowNames]:
        """The findings and host context under the flows' ids, and the names of the ended flows in their order."""
        pipeline, index = self._pipeline, np.flatnonzero(has_hosts_and_time(records))
        index = index[np.argsort(records["end"][index], kind="stable")]
        flows = records.take(index)
        flows["row"] = ids[index]
        table = table.filter(table["time"].is_valid()).sort_by("time") if table else no_events()
        events = Events(table, pipeline.addresses)
        if len(events):
            self._event_kinds.update(events["kind"].unique().to_pylist())
        if len(times := flows["end"] if len(flows) or not len(events) else events.seconds):
            self._recent_ends = np.append(self._recent_ends, times)[-max(len(times), _CLOCK_RECORDS) :]
            self._reached = time_reached(self._recent_ends)
        if pipeline.infers_home:
            pipeline.home.add_flows(flows)
            pipeline.home.add_events(events)
            pipeline.home.infer(when_doubled=True)

        detected = pipeline.detect(flows, events, self._reached)
        self._changed |= detected.changed
        findings = [*detected.findings, *pipeline.matcher.findings(flows)]
        if detected.assessed and self._recent_flows:
            findings += pipeline.matcher.findings(join(list(self._recent_flows)), dict.fromkeys(detected.assessed))
        self._keep_recent(flows.compress(records["row"][index] >= 0))

        names = FlowNames.unknown(len(records))
        for column in NAME_COLUMNS:
            getattr(names, column)[index] = getattr(detected.names, column)
        ended = np.count_nonzero(records["row"] >= 0)
        assert detected.context is not None
        return without_rivals(findings, pipeline.detectors), detected.context, names.take(slice(ended))

    def _keep_recent(self, flows: np.ndarray) -> None:
        if self._recent_flows and len(self._recent_flows[-1]) < RECENT_FLOWS // 50:
            flows = join([self._recent_flows.pop(), flows])
        self._recent_flows.append(flows)
        while sum(map(len, self._recent_flows)) - len(self._recent_flows[0]) > RECENT_FLOWS:
            self._recent_flows.popleft()

    def _update_members(self, records: np.ndarray, ids: np.ndarray) -> Iterator[Finding]:
        """Update the incidents that counted flows while open, and give the findings of those that now end."""
        for members in self._members.values():
            entries, known = members.get(ids)
            members.put(ids[known], self._clock, row=records["row"][known])
            for serial in np.unique(entries["serial"][known]).tolist():
                if incident := self._correlator.incidents.get(serial):
                    own = entries["serial"] == serial
                    ended, last = own & (records["row"] >= 0), records["end"][own].max()
                    if ended.any() or last > incident.last:
                        incident.add_rows(records["row"][ended], entries["score"][ended])
                        incident.last = max(incident.last, last)
                        self._changed.add(serial)
                    finding = incident.detector.finding(records.compress(ended), entries["score"][ended])
                    yield replace(finding, policy=incident.policy, counted=True)

    def _remember(self, finding: Finding, ids: np.ndarray, serials: np.ndarray) -> None:
        members = self._members[finding.detector.exclusive_within]
        members.put(ids, self._clock, row=finding.flows["row"], serial=serials, score=finding.scores)
        self._changed.update(np.unique(serials).tolist())

    def _expire(self) -> None:
        # An assessment can still find the recent flows, and would count a forgotten one again.
        recent = self.next_row - sum(map(len, self._recent_flows))
        # A list, so that every cache has its turn.
        if any([cache.expire(self._clock, recent) for cache in (self._open, *self._members.values())]):  # noqa: C419
            in_use = {serial for members in self._members.values() for serial in members.open_incidents()}
            self._pipeline.matcher.forget(min(self._clock, self._reached) - LATENESS)
            self._correlator.close(min(self._clock, self._reached) - LATENESS, in_use)


def _identities(batch: pa.Table, records: np.ndarray) -> np.ndarray:
    # The meter may learn which end is the client only after a snapshot, so the identity has no direction.
    return (key_of(numbers(batch, "time", -1, "i8"), records["connection"]) | np.uint64(1 << 63)).view(np.int64)


def warm_up() -> None:
    """Score a made-up scan and discard it, so that the first real attack does not wait for Numba to compile."""
    now = datetime.now(UTC)
    probe = {"time": now, "src_ip": "192.0.2.1", "dst_ip": "192.0.2.2", "protocol": TCP, "src_flags": SYN}
    probe |= dict.fromkeys([*CORE, "dst_flags"], 0) | {"src_packets": 1}
    schema = pa.schema([(column.name, column.type) for column in (IDENTITY | CORE | CONNECTION).values()])
    scan = pa.Table.from_pylist([probe | {"src_port": 40_000, "dst_port": port} for port in range(1, 201)], schema)
    LiveScoring().feed(scan, now)
