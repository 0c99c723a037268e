"""What is known so far about the flows of one incident."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from ml.correlation.counters import TimeHistogram, ValueCounter
from ml.correlation.incidents import MOST_HOSTS, DetectedIncident
from ml.detection.contract import LEAD, Assessment, Finding
from ml.detection.domain_names import with_registered
from ml.detection.incident_wording import IncidentFacts
from ml.flows.addresses import HASHED, AddressCodec
from ml.flows.records import RECORD, FlowFlag, has, join

MOST_PORTS, MOST_ALERTS, MOST_DOMAINS = 20, 20, 50
_SAMPLE = 128
_MOST_NAMES = 20_000
_COUNTED = (FlowFlag.FAILED, FlowFlag.SILENT, FlowFlag.REFUSED, FlowFlag.UNSERVED, FlowFlag.FROM_HOME)


class IncidentState:
    """Exact counts and bounded samples. Flows may be added in any order."""

    def __init__(self, serial: int, finding: Finding) -> None:
        self.serial, self.detector, self.policy = serial, finding.detector, finding.policy
        self.assessment: Assessment | None = None
        self.domains: Counter[str] = Counter()
        self.is_background = False
        """Whether the internet does this all day, by any detector that found some of it."""
        self.flows = 0
        self.first, self.last = np.inf, -np.inf
        self.sources, self.targets, self.ports = ValueCounter(), ValueCounter(), ValueCounter()
        self._activity = TimeHistogram()
        self._score = 0.0
        self._pathways: Counter[str] = Counter()
        self._flag_counts: Counter[int] = Counter()
        self._names: dict[int, str] = {}
        self._sample = np.empty(0, RECORD)
        self._rows: list[np.ndarray] = []
        self._best_rows, self._best_scores = np.empty(0, np.int64), np.empty(0, np.float32)

    def add(self, finding: Finding, addresses: AddressCodec) -> None:
        """Count flows. One that has not ended has a negative row, and gets its real one through `add_rows`."""
        records = finding.flows
        self.flows += len(records)
        self.is_background |= finding.detector.policy.is_background
        self._score = max(self._score, float(finding.scores.max()))
        self._pathways.update(finding.pathways.tolist())
        for flag in _COUNTED:
            self._flag_counts[flag] += int(has(records, flag).sum())
        for counter, hosts in ((self.sources, records["src"]), (self.targets, records["dst"])):
            counter.add(hosts[hosts != 0])
            self._names.update((host, addresses.name(host)) for host in set(hosts[hosts >= HASHED].tolist()))
        self.ports.add(records["port"][records["port"] >= 0])
        timed = ~np.isnan(records["start"])
        self._activity.add(records["start"][timed])
        self.first = records["start"].min(where=timed, initial=self.first)
        self.last = records["end"].max(where=timed, initial=self.last)
        self._keep_sample(records[-_SAMPLE:])
        ended = records["row"] >= 0
        self.add_rows(records["row"][ended], finding.scores[ended])
        if len(self._names) > _MOST_NAMES:
            # A host can only rise into the top by being seen again, which brings its name back.
            kept = self.sources.top(MOST_HOSTS)[0] + self.targets.top(MOST_HOSTS)[0]
            self._names = {host: self._names[host] for host in kept if host in self._names}

    def assess(self, assessment: Assessment) -> None:
        self.assessment = assessment
        self.first, self.last = min(self.first, assessment.first_seen), max(self.last, assessment.last_seen)

    def add_names(self, names: np.ndarray) -> None:
        self.domains.update(filter(None, names.tolist()))
        if len(self.domains) > 10 * MOST_DOMAINS:
            self.domains = Counter(dict(self.domains.most_common(MOST_DOMAINS)))

    def add_rows(self, rows: np.ndarray, scores: np.ndarray) -> None:
        self._rows.append(rows)
        self._keep_best(rows, scores)

    def merge(self, other: "IncidentState") -> None:
        self.flows += other.flows
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self._score = max(self._score, other._score)
        self._pathways += other._pathways
        self._flag_counts += other._flag_counts
        self._names |= other._names
        self.domains += other.domains
        self.sources.merge(other.sources)
        self.targets.merge(other.targets)
        self.ports.merge(other.ports)
        self._activity.merge(other._activity)
        self._rows += other._rows
        self._keep_best(other._best_rows, other._best_scores)
        if other.policy == self.policy:
            self._keep_sample(other._sample)

    def report(self) -> DetectedIncident:
        """The incident as it stands, with the rows added since the last report."""
        sources, source_flows = self._hosts(self.sources)
        targets, target_flows = self._hosts(self.targets)
        ports = self.ports.top(MOST_PORTS)[0]
        timed = bool(self.first <= self.last)
        facts = IncidentFacts(
            flows=self.flows,
            sources=sources,
            targets=targets,
            ports=ports,
            source_count=len(self.sources),
            target_count=len(self.targets),
            port_count=len(self.ports),
            seconds=self.last - self.first if timed else 0.0,
            shares={flag: self._flag_counts[flag] / max(self.flows, 1) for flag in _COUNTED},
            sample=self._sample,
        )
        rows = np.concatenate([np.empty(0, np.int64), *self._rows])
        rows.sort()
        self._rows = []
        starts, counts = self._activity.bins()
        incident = DetectedIncident(
            key=str(self.serial),
            family=self.policy.family,
            pathway=self._pathways.most_common(1)[0][0] if self.flows else self.detector.pathway,
            title="" if self.assessment else self.policy.title(facts),
            evidence=self.policy.evidence(facts) if self.policy.evidence and not self.assessment else "",
            severity=self.policy.severity(facts),
            score=round(self._score, 6),
            flows=self.flows,
            sources=sources,
            targets=targets,
            source_count=facts.source_count,
            target_count=facts.target_count,
            source_flows=source_flows,
            target_flows=target_flows,
            ports=ports,
            port_count=facts.port_count,
            group=self.policy.group,
            technique=self.policy.technique,
            domains=with_registered(name for name, _ in self.domains.most_common(MOST_DOMAINS)),
            fully_named=self.domains.total() >= self.flows and 0 < len(self.domains) <= MOST_DOMAINS,
            next_step=self.policy.next_step,
            first_seen=_to_datetime(self.first) if timed else None,
            last_seen=_to_datetime(self.last) if timed else None,
            activity=list(zip(map(_to_datetime, starts.tolist()), counts.tolist(), strict=True)),
            rows=rows,
            alerts=list(zip(self._best_rows.tolist(), self._best_scores.astype(float).round(6).tolist(), strict=True)),
        )
        return _as_assessed(incident, self.assessment) if self.assessment else incident

    def _hosts(self, counter: ValueCounter) -> tuple[list[str], list[int]]:
        hosts, flows = counter.top(MOST_HOSTS)
        return [self._names.get(host, "") if host >= HASHED else AddressCodec.ipv4(host) for host in hosts], flows

    def _keep_sample(self, records: np.ndarray) -> None:
        self._sample = join([self._sample, records])[-_SAMPLE:].copy()

    def _keep_best(self, rows: np.ndarray, scores: np.ndarray) -> None:
        rows, scores = np.concatenate([self._best_rows, rows]), np.concatenate([self._best_scores, scores])
        best = np.argsort(-scores, kind="stable")[:MOST_ALERTS]
        self._best_rows, self._best_scores = rows[best], scores[best]


def _as_assessed(incident: DetectedIncident, assessment: Assessment) -> DetectedIncident:
    """The detector knows who acts on whom, where the flows may show only a proxy or a resolver."""
    hosts: dict[str, Any] = {}
    for side, named in (("source", assessment.sources), ("target", assessment.targets)):
        if named:
            flows = dict(zip(getattr(incident, f"{side}s"), getattr(incident, f"{side}_flows"), strict=True))
            listed = list(dict.fromkeys(named))
            hosts[f"{side}s"], hosts[f"{side}_count"] = listed[:MOST_HOSTS], len(listed)
            hosts[f"{side}_flows"] = [flows.get(host, 0) for host in listed[:MOST_HOSTS]]
    return replace(
        incident,
        **hosts,
        title=assessment.title,
        evidence=assessment.evidence,
        severity="low" if assessment.severity == LEAD else assessment.severity,
        assessed=True,
        succeeded=assessment.succeeded,
        lead=assessment.severity == LEAD,
        score=round(float(assessment.score), 6),
        technique=assessment.technique or incident.technique,
        domains=with_registered(assessment.domains[:MOST_DOMAINS]) or incident.domains,
        fully_named=bool(assessment.domains) or incident.fully_named,
        indicators=list(assessment.indicators[:MOST_DOMAINS]),
        parts={name: round(float(weight), 3) for name, weight in assessment.parts.items()},
    )


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST, _LATEST = -6e10, 2.5e11


def _to_datetime(seconds: float) -> datetime:
    """A damaged file can hold times outside the years that `datetime` has."""
    return _EPOCH + timedelta(seconds=min(max(seconds, _EARLIEST), _LATEST))
