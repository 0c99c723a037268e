"""Carries a sensor's incidents on across a restart, so that one attack stays one incident.

The latest stored flows are fed through scoring again, which rebuilds what the behaviours and the open incidents knew.
What scoring reports from then on is joined to the stored incidents, and no flow that they have counted counts again.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.store import tables
from app.store.database import db, now
from app.store.incidents import member_rows
from app.store.runs import flows_at
from ml.correlation.counters import TimeHistogram
from ml.correlation.incident_state import MOST_ALERTS, MOST_PORTS
from ml.correlation.incidents import MOST_HOSTS, SEVERITIES, Incident
from ml.detection.contract import PATHWAY
from ml.detection.model_adapter import COLUMNS, class_policy
from ml.detection.policy import LONG_PAUSE, VICTIM
from ml.detection.registry import DETECTORS
from ml.flows.storage import ROW_GROUP
from ml.flows.table import CONNECTION, CORE, IDENTITY, UNKNOWN
from ml.pipeline.live import LiveScoring

MOST_INCIDENTS = 2_000
LATEST_FLOWS = 100_000
"""How many of the sensor's flows are fed again, and as many of each open incident's."""
MOST_FLOWS = 500_000
_CLOCK_FLOWS = 64
_POLICIES = {detector.policy.family: detector.policy for detector in DETECTORS}


@dataclass
class _Recorded:
    """Stands in for the models that scored stored flows."""

    groups: Mapping[str, str | None]
    warning: str | None
    flows: pa.Table
    dialect: str | None = None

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
        starts = np.cumsum([0, *(run.flows for run in runs)]).tolist()
        self._scoring, self._next_row, self._began = scoring, starts[-1], now()
        self._waiting: list[Incident] = []
        self._continued: dict[str, Incident | None] = {}
        self._repeats: Counter[str] = Counter()
        for stored in _open_incidents(runs):
            self._waiting.append(_restored(stored, starts[runs.index(stored.run)]))
        latest = np.arange(max(self._next_row - LATEST_FLOWS, 0), self._next_row)
        rows = np.concatenate([latest, *(each.rows[-LATEST_FLOWS:] for each in self._waiting)])
        rows = np.unique(rows[:MOST_FLOWS])

        groups, fed = {each.family: each.group for each in self._waiting}, [rows[:0]]
        for at in range(0, len(rows), ROW_GROUP):
            flows = flows_at(runs[0], rows[at : at + ROW_GROUP], [*IDENTITY, *CORE, *CONNECTION, *COLUMNS])
            if flows.num_rows:
                fed.append(flows["row"].to_numpy())
                scoring.model = _Recorded(groups, warning, flows)
                self._repeats.update({each.key: len(each.rows) for each in scoring.feed(flows, now())[1]})
        scoring.model, scoring.next_row = None, self._next_row
        self._rows = np.concatenate(fed)
        """The stored row of each flow that was fed again. Scoring numbered them from 0."""
        self._counted = np.isin(self._rows, np.concatenate([rows[:0], *(each.rows for each in self._waiting)]))
        self._ended = {each.key: len(each.rows) for each in self._waiting}
        self._waiting = [replace(each, rows=rows[:0].copy()) for each in self._waiting]

    def translate(self, live: Incident) -> Incident | None:
        """An incident as it should be stored, or None if it has nothing that was not counted before."""
        again = live.rows[live.rows < self._next_row]
        if repeats := int(self._counted[again].sum()):
            self._repeats[live.key] += repeats
        if live.flows == self._repeats[live.key]:
            return None
        earlier = self._adopt(live)
        news = replace(
            live,
            flows=live.flows - self._repeats[live.key],
            rows=np.union1d(self._rows[again[~self._counted[again]]], live.rows[len(again) :]),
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

    def _adopt(self, live: Incident) -> Incident | None:
        """The stored incident that a live one continues. This is decided at its first report, which sets its key."""
        # By this machine's clock, since a flow's time may be wrong.
        if now() - self._began > timedelta(seconds=2 * LONG_PAUSE):
            self._waiting.clear()
        if live.key not in self._continued and self._waiting:
            place = next((at for at, each in enumerate(self._waiting) if _continues(live, each)), None)
            self._continued[live.key] = None if place is None else self._waiting.pop(place)
        return self._continued.get(live.key)


def _open_incidents(runs: Sequence[tables.Run]) -> Sequence[tables.Incident]:
    """Those that the sensor's next flows could still join, latest first."""
    ids = [run.id for run in runs]
    newest = sa.select(sa.func.max(tables.Incident.last_seen)).where(tables.Incident.run_id.in_(ids))
    since = min(db.session.scalar(newest) or now(), _time_reached(runs)) - timedelta(seconds=LONG_PAUSE)
    query = sa.select(tables.Incident).where(tables.Incident.run_id.in_(ids), tables.Incident.last_seen >= since)
    loading = [sa.orm.selectinload(part) for part in (tables.Incident.hosts, tables.Incident.activity)]
    query = query.options(sa.orm.undefer("*"), *loading).order_by(tables.Incident.last_seen.desc())
    return db.session.scalars(query.limit(MOST_INCIDENTS)).all()


def _time_reached(runs: Sequence[tables.Run]) -> datetime:
    """The median time of the latest flows, which a few wrong timestamps cannot move."""
    flows = sum(run.flows for run in runs)
    latest = flows_at(runs[0], np.arange(max(flows - _CLOCK_FLOWS, 0), flows), ["time"]) if flows else None
    times = latest["time"].drop_null().sort() if latest else []
    return min(times[(len(times) - 1) // 2].as_py(), now()) if len(times) else now()


def _restored(stored: tables.Incident, start: int) -> Incident:
    sources, targets = ([host for host in stored.hosts if host.side == side] for side in ("source", "target"))
    copied = ("key", "family", "group", "pathway", "title", "evidence", "score", "flows", "ports", "port_count")
    return Incident(
        **{
            name: getattr(stored, name) for name in (*copied, "source_count", "target_count", "first_seen", "last_seen")
        },
        severity=SEVERITIES[stored.plain_severity],
        sources=[host.address for host in sources],
        targets=[host.address for host in targets],
        source_flows=[host.flows for host in sources],
        target_flows=[host.flows for host in targets],
        activity=[(datetime.fromtimestamp(span.second, UTC), span.flows) for span in stored.activity],
        rows=member_rows(stored) + start,
        alerts=[(row + start, score) for row, score in stored.alerts],
    )


def _continues(live: Incident, earlier: Incident) -> bool:
    """Whether the flows of both would have been grouped together."""
    policy = _POLICIES.get(earlier.family) or class_policy(earlier.family, earlier.group)
    if live.family != earlier.family or not (live.first_seen and live.last_seen):
        return False
    assert earlier.first_seen and earlier.last_seen
    if max(live.first_seen - earlier.last_seen, earlier.first_seen - live.last_seen).total_seconds() > policy.pause:
        return False
    shared = {"src": "sources", "dst": "targets", "port": "ports"}
    fields = VICTIM if "src" in policy.group_by and earlier.source_count > 1 else policy.group_by
    same = all(getattr(live, shared[name])[:1] == getattr(earlier, shared[name])[:1] for name in fields)
    return same or live.title == earlier.title


def _joined(earlier: Incident, news: Incident, flows: int, known: int) -> Incident:
    """An incident of `flows` flows, of which `news` describes the last `known`.

    Where those are not all of them, its counts of hosts and ports are the least that they can be.
    """
    hosts: dict[str, Any] = {}
    for side in ("source", "target"):
        first, second = (
            Counter(dict(zip(getattr(part, f"{side}s"), getattr(part, f"{side}_flows"), strict=True)))
            for part in (earlier, news)
        )
        tally = first | second
        busiest = dict(tally.most_common(MOST_HOSTS))
        count = max(len(tally), getattr(earlier, f"{side}_count"), getattr(news, f"{side}_count"))
        hosts |= {f"{side}s": list(busiest), f"{side}_flows": list(busiest.values()), f"{side}_count": count}
    ports = list(dict.fromkeys(news.ports + earlier.ports))
    fuller = news if known >= earlier.flows else earlier
    return replace(
        news,
        **hosts,
        key=earlier.key,
        flows=flows,
        title=fuller.title,
        evidence=fuller.evidence,
        severity=max(earlier.severity, news.severity, key=SEVERITIES.index),
        score=max(earlier.score, news.score),
        ports=ports[:MOST_PORTS],
        port_count=max(len(ports), earlier.port_count, news.port_count),
        first_seen=min(filter(None, (earlier.first_seen, news.first_seen))),
        last_seen=max(filter(None, (earlier.last_seen, news.last_seen))),
        activity=_activity(earlier, news, flows - known),
        alerts=sorted(dict(earlier.alerts + news.alerts).items(), key=lambda alert: -alert[1])[:MOST_ALERTS],
    )


def _activity(earlier: Incident, news: Incident, unknown: int) -> list[tuple[datetime, int]]:
    """That of `news`, after the first `unknown` flows of the earlier part."""
    totals = np.cumsum([0, *(flows for _, flows in earlier.activity)]).clip(max=max(unknown, 0))
    counts = np.append(np.diff(totals), [flows for _, flows in news.activity])
    seconds = np.array([moment.timestamp() for moment, _ in earlier.activity + news.activity])
    activity = TimeHistogram()
    activity.add(seconds[counts > 0], counts[counts > 0])
    return [(datetime.fromtimestamp(start, UTC), int(flows)) for start, flows in zip(*activity.bins(), strict=True)]
