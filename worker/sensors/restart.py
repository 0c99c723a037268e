"""Carries a sensor's incidents on across a restart, so that one attack stays one incident.

The latest stored traffic is fed through scoring again, which rebuilds what the detectors and the open incidents knew.
What scoring reports from then on is joined to the stored incidents, and no flow that they have counted counts again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.store import tables
from app.store.database import db, now
from app.store.incidents import member_rows
from app.store.threat_lists import FOUND_LATER
from ml.correlation.counters import TimeHistogram
from ml.correlation.incident_state import MOST_ALERTS, MOST_DOMAINS, MOST_PORTS
from ml.correlation.incidents import MOST_HOSTS, SEVERITIES, DetectedIncident
from ml.detection.contract import PATHWAY
from ml.detection.model_adapter import COLUMNS, class_policy
from ml.detection.policy import LONG_PAUSE, VICTIM
from ml.detection.registry import DETECTORS
from ml.flows.table import UNKNOWN
from ml.pipeline.live import LiveScoring
from worker.sensors.replay import StoredTrafficReplay

MOST_INCIDENTS = 2_000
"""Of each family."""
_FEW = 3
_POLICIES = {detector.policy.family: detector.policy for detector in DETECTORS}


@dataclass
class _Recorded:
    """Stands in for the models that scored stored flows."""

    groups: Mapping[str, str | None]
    warning: str | None
    flows: pa.Table
    dialect: str | None = None
    with_habits: None = None

    def take_in(self, batch: pa.Table) -> Callable[[], pa.Table]:
        pathways = pc.replace_substring(self.flows["pathway"], f"+{PATHWAY}", "")
        alerts = pc.not_equal(pathways, PATHWAY).fill_null(False)
        # A behaviour gives its name only to a flow for which the model had none.
        families = self.flows["family"].cast(pa.string())
        families = pc.if_else(pc.is_in(families, pa.array(list(_POLICIES))), UNKNOWN, families)
        return lambda: pa.table([alerts, self.flows["score"], families, pathways], COLUMNS)


class RestartState:
    """Feeds a new `scoring`, and leaves it ready for the sensor's next row. Rows count through all of `runs`."""

    def __init__(self, scoring: LiveScoring, runs: Sequence[tables.Run], warning: str | None) -> None:
        replay, starts = StoredTrafficReplay(runs), np.cumsum([0, *(run.flows for run in runs)]).tolist()
        self._scoring, self._next_row, self._began = scoring, replay.next_row, now()
        self._policies = _POLICIES | {detector.policy.family: detector.policy for detector in scoring.extra}
        self._last_id = db.session.scalar(sa.select(sa.func.max(tables.Incident.id))) or 0
        self._continued: dict[str, DetectedIncident | None] = {}
        self._repeats: Counter[str] = Counter()
        self._replayed: dict[str, DetectedIncident] = {}
        """The last report of each assessed incident that the replay found."""
        stored = [_restored(each, starts[runs.index(each.run)]) for each in self._stored_since(runs, replay.begins)]
        reached = min([replay.reached, *(each.last_seen for each in stored[:1] if each.last_seen)])
        still_open = [it.rows for it in stored if it.last_seen and reached - it.last_seen <= self._memory(it.family)]

        groups, fed = {each.family: each.group for each in stored}, [np.empty(0, np.int64)]
        for flows, events in replay.batches(still_open):
            fed.append(flows["row"].to_numpy())
            scoring.model = _Recorded(groups, warning, flows)
            for found in scoring.feed(flows, now(), events)[1] + scoring.leads:
                self._repeats[found.key] += len(found.rows)
                self._replayed |= {found.key: found} if found.assessed else {}
        scoring.model, scoring.next_row = None, self._next_row
        self._rows = np.concatenate(fed)
        """The stored row of each flow that was fed again. Scoring numbered them from 0."""
        self._ended = {each.key: len(each.rows) for each in stored}
        self._waiting: defaultdict[str, list[DetectedIncident]] = defaultdict(list)
        for each in stored:
            self._waiting[each.family].append(each)
        self._counted: dict[str, np.ndarray] = {}
        for family, own in self._waiting.items():
            self._counted[family] = np.isin(self._rows, np.concatenate([each.rows for each in own]))
            own[:] = [replace(each, rows=np.empty(0, np.int64)) for each in own]
        self._pair_assessed()

    def take_up_later_finds(self, runs: Sequence[tables.Run]) -> None:
        """Carry on the incidents that a new entry of a threat list has raised from this sensor's stored traffic."""
        self._policies |= {detector.policy.family: detector.policy for detector in self._scoring.extra}
        table, starts = tables.Incident, np.cumsum([0, *(run.flows for run in runs)]).tolist()
        later = (
            (table.id > self._last_id) & table.run_id.in_([run.id for run in runs]) & table.key.startswith(FOUND_LATER)
        )
        for stored in db.session.scalars(sa.select(table).where(later).order_by(table.id)).all():
            if stored.key not in self._ended:
                found = _restored(stored, starts[runs.index(stored.run)])
                self._counted[found.family] = self._counted.get(found.family, False) | np.isin(self._rows, found.rows)
                self._ended[found.key] = len(found.rows)
                self._waiting[found.family].append(replace(found, rows=found.rows[:0].copy()))
            self._last_id = stored.id

    def translate(self, live: DetectedIncident) -> DetectedIncident | None:
        """An incident as it should be stored, or None if it has nothing that was not known before."""
        again = live.rows[live.rows < self._next_row]
        counted = np.zeros(len(again), bool)
        # An assessed incident may share its flows with one of another family.
        for family in self._counted.keys() & {live.family} if live.assessed else self._counted:
            counted |= self._counted[family][again]
        if counted.any():
            self._repeats[live.key] += int(counted.sum())
        if live.flows == self._repeats[live.key] and not (live.assessed and self._has_changed(live)):
            return None
        earlier = self._adopt(live)
        news = replace(
            live,
            flows=live.flows - self._repeats[live.key],
            rows=np.union1d(self._rows[again[~counted]], live.rows[len(again) :]),
            alerts=[(int(self._rows[row]) if row < self._next_row else row, score) for row, score in live.alerts],
        )
        if earlier is None:
            return news
        # The flows that were counted while open may come again, so only those that were stored are added to.
        return _joined(earlier, news, max(earlier.flows, self._ended[earlier.key] + news.flows), live.flows)

    def incidents_of(self, snapshots: pa.Table) -> dict[str, np.ndarray]:
        """The same as scoring's, under the keys with which the incidents are stored."""
        found = self._scoring.incidents_of(snapshots).items()
        return {earlier.key if (earlier := self._continued.get(key)) else key: places for key, places in found}

    def _has_changed(self, live: DetectedIncident) -> bool:
        was = self._replayed.get(live.key)
        return not was or (was.last_seen, was.severity, was.lead) != (live.last_seen, live.severity, live.lead)

    def _pair_assessed(self) -> None:
        """The most alike pair off first, so that a new attack never takes the place of one that the replay found."""
        by_host: defaultdict[tuple[str, str], dict[str, DetectedIncident]] = defaultdict(dict)
        for each in chain.from_iterable(self._waiting.values()):
            for host in each.sources or each.targets:
                by_host[each.family, host][each.key] = each
        pairs = [
            (self._likeness(live, earlier), live.key, earlier)
            for live in self._replayed.values()
            for host in (live.sources or live.targets)[:1]
            for earlier in by_host[live.family, host].values()
        ]
        taken = set()
        for likeness, key, earlier in sorted(pairs, key=lambda pair: -pair[0]):
            if likeness and key not in self._continued and earlier.key not in taken:
                self._continued[key] = earlier
                taken.add(earlier.key)
        for own in self._waiting.values():
            own[:] = [each for each in own if each.key not in taken]

    def _adopt(self, live: DetectedIncident) -> DetectedIncident | None:
        """The stored incident that a live one continues. This is decided at its first report, which sets its key."""
        # By this machine's clock, since a flow's time may be wrong.
        if now() - self._began > 2 * self._memory(live.family):
            self._waiting.pop(live.family, None)
        if live.key not in self._continued and (waiting := self._waiting.get(live.family)):
            likeness = [self._likeness(live, each) for each in waiting]
            self._continued[live.key] = waiting.pop(int(np.argmax(likeness))) if any(likeness) else None
        return self._continued.get(live.key)

    def _likeness(self, live: DetectedIncident, earlier: DetectedIncident) -> float:
        """Of two incidents of one family: 0 unless they would have been one without the restart."""
        if live.assessed and live.family == UNKNOWN:
            # A site baseline's lead has signs only if it is about one far end, and its title changes as they grow.
            far_ends = {*(live.domains or live.targets)} & {*earlier.domains, *earlier.targets}
            is_same = live.parts and earlier.parts and far_ends and live.sources == earlier.sources
            return (live.title == earlier.title) + bool(is_same)
        policy = self._policies.get(earlier.family) or class_policy(earlier.family, earlier.group)
        if not (live.first_seen and live.last_seen and earlier.first_seen and earlier.last_seen):
            return 0
        if max(live.first_seen - earlier.last_seen, earlier.first_seen - live.last_seen).total_seconds() > policy.pause:
            return 0
        if live.assessed:
            return _overlap(live, earlier)
        shared = {"src": "sources", "dst": "targets", "port": "ports"}
        fields = VICTIM if "src" in policy.group_by and earlier.source_count > 1 else policy.group_by
        same = all(getattr(live, shared[name])[:1] == getattr(earlier, shared[name])[:1] for name in fields)
        return same or live.title == earlier.title

    def _memory(self, family: str) -> timedelta:
        return timedelta(seconds=max(LONG_PAUSE, self._policies[family].pause if family in self._policies else 0))

    def _stored_since(self, runs: Sequence[tables.Run], begins: datetime) -> list[tables.Incident]:
        """The incidents and leads that traffic since a moment could belong to, latest first."""
        table, found = tables.Incident, list[tables.Incident]()
        own = table.run_id.in_([run.id for run in runs])
        # The latest incidents may have only open flows, of which none is stored.
        begins = min(begins, db.session.scalar(sa.select(sa.func.max(table.last_seen)).where(own)) or begins)
        loading = [sa.orm.undefer("*"), sa.orm.selectinload(table.hosts), sa.orm.selectinload(table.activity)]
        # Each family has its own limit, so that a day's scans cannot crowd out one slow beacon.
        for family in db.session.scalars(sa.select(table.family).where(own).distinct()).all():
            since = begins - self._memory(family)
            query = sa.select(table).where(own, table.family == family, table.last_seen >= since)
            query = query.options(*loading).order_by(table.lead, table.last_seen.desc())
            found += db.session.scalars(query.limit(MOST_INCIDENTS))
        return sorted(found, key=lambda each: each.last_seen or begins, reverse=True)


def _restored(stored: tables.Incident, start: int) -> DetectedIncident:
    sources, targets = ([host for host in stored.hosts if host.side == side] for side in ("source", "target"))
    copied = ("key", "family", "group", "pathway", "title", "evidence", "score", "flows", "ports", "port_count")
    described = ("technique", "domains", "indicators", "parts", "next_step", "lead", "succeeded")
    spans = ("source_count", "target_count", "first_seen", "last_seen")
    return DetectedIncident(
        **{name: getattr(stored, name) for name in (*copied, *described, *spans)},
        severity=SEVERITIES[stored.plain_severity],
        sources=[host.address for host in sources],
        targets=[host.address for host in targets],
        source_flows=[host.flows for host in sources],
        target_flows=[host.flows for host in targets],
        activity=[(datetime.fromtimestamp(span.second, UTC), span.flows) for span in stored.activity],
        rows=member_rows(stored) + start,
        alerts=[(row + start, score) for row, score in stored.alerts],
    )


def _overlap(live: DetectedIncident, earlier: DetectedIncident) -> float:
    """An assessment's key does not outlive its process, so it is recognised by who acts, and on what."""
    if live.indicators:  # A threat list's titles name the host and the entry, and never change.
        return live.title == earlier.title
    shares, differs = {}, {}
    for name in ("sources", "targets", "domains"):
        first, second = set(getattr(live, name)), set(getattr(earlier, name))
        shares[name] = len(first & second) / max(len(first | second), 1)
        # An attack that has already used many hosts or names is expected to go on with others.
        differs[name] = bool(first and second) and len(second) <= _FEW and not shares[name]
    far_end = "domains" if live.domains and earlier.domains else "targets"
    if differs["sources"] or differs[far_end]:
        return 0
    if not (shares["sources"] or (shares["targets"] and (earlier.source_count > _FEW or not earlier.sources))):
        return 0
    return sum(shares.values()) + (live.title == earlier.title) + (live.first_seen == earlier.first_seen)


def _joined(earlier: DetectedIncident, news: DetectedIncident, flows: int, known: int) -> DetectedIncident:
    """An incident of `flows` flows, of which `news` describes the last `known`.

    Where those are not all of them, its counts of hosts and ports are the least that they can be.
    """
    hosts: dict[str, Any] = {}
    for side in ("source", "target"):
        first, second = (
            Counter(dict(zip(getattr(part, f"{side}s"), getattr(part, f"{side}_flows"), strict=True)))
            for part in (earlier, news)
        )
        # A host that an assessment names may have no flows, and the union of two counters would drop it.
        tally = Counter({host: max(first[host], second[host]) for host in (*second, *first)})
        busiest = dict(list(tally.items())[:MOST_HOSTS] if news.assessed else tally.most_common(MOST_HOSTS))
        count = max(len(tally), getattr(earlier, f"{side}_count"), getattr(news, f"{side}_count"))
        hosts |= {f"{side}s": list(busiest), f"{side}_flows": list(busiest.values()), f"{side}_count": count}
    ports = list(dict.fromkeys(news.ports + earlier.ports))
    fuller = news if known >= earlier.flows else earlier
    if news.assessed and _rank(news) != _rank(earlier):
        fuller = max(news, earlier, key=_rank)
    return replace(
        news,
        **hosts,
        key=earlier.key,
        flows=flows,
        title=fuller.title,
        evidence=fuller.evidence,
        parts=fuller.parts,
        lead=earlier.lead and news.lead,
        succeeded=earlier.succeeded or news.succeeded,
        domains=list(dict.fromkeys(news.domains + earlier.domains))[: 2 * MOST_DOMAINS],
        indicators=list(dict.fromkeys(news.indicators + earlier.indicators))[:MOST_DOMAINS],
        severity=max(earlier.severity, news.severity, key=SEVERITIES.index),
        score=max(earlier.score, news.score),
        ports=ports[:MOST_PORTS],
        port_count=max(len(ports), earlier.port_count, news.port_count),
        first_seen=min(filter(None, (earlier.first_seen, news.first_seen))),
        last_seen=max(filter(None, (earlier.last_seen, news.last_seen))),
        activity=_activity(earlier, news, flows - known),
        alerts=sorted(dict(earlier.alerts + news.alerts).items(), key=lambda alert: -alert[1])[:MOST_ALERTS],
    )


def _rank(incident: DetectedIncident) -> int:
    return -1 if incident.lead else SEVERITIES.index(incident.severity)


def _activity(earlier: DetectedIncident, news: DetectedIncident, unknown: int) -> list[tuple[datetime, int]]:
    """That of `news`, after the first `unknown` flows of the earlier part."""
    totals = np.cumsum([0, *(flows for _, flows in earlier.activity)]).clip(max=max(unknown, 0))
    counts = np.append(np.diff(totals), [flows for _, flows in news.activity])
    seconds = np.array([moment.timestamp() for moment, _ in earlier.activity + news.activity])
    activity = TimeHistogram()
    activity.add(seconds[counts > 0], counts[counts > 0])
    return [(datetime.fromtimestamp(start, UTC), int(flows)) for start, flows in zip(*activity.bins(), strict=True)]
