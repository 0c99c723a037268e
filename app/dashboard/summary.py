"""What needs an analyst now, in numbers."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.charts.activity import bar_edges
from app.hosts.search import busiest_hosts
from app.store.database import db, now
from app.store.tables import Change, HistoryEntry, Incident, Suppression
from app.store.tables.incidents import CURRENT, QUEUED
from app.triage.search import Id, Search
from app.web import forms
from ml.correlation.incidents import SEVERITIES
from ml.detection.techniques import TECHNIQUES, Technique

RANGES = {"1h": 1, "8h": 8, "24h": 24, "7d": 7 * 24, "30d": 30 * 24}
"""Hours."""
SHIFT = timedelta(hours=8)
AGES = {"under 1 h": (0, 1), "1 to 8 h": (1, 8), "8 to 24 h": (8, 24), "over a day": (24, None)}
"""Hours since an incident was raised."""
TOP = 8


class Scope(BaseModel):
    last: Literal["1h", "8h", "24h", "7d", "30d"] | None = Field(
        default=None, description="Unless `since` or `until` is given."
    )
    since: datetime | None = None
    until: datetime | None = None
    zone: str | None = Field(default=None, description="For times without one. UTC if unset.")
    run: Id | None = None

    def search(self) -> Search:
        """The queue within the scope."""
        values = self.model_dump(exclude={"last"})
        if self.last and not (self.since or self.until):
            values["since"] = now().replace(microsecond=0) - timedelta(hours=RANGES[self.last])
        return forms.validated(Search, values)


@dataclass
class FamilyCounts:
    name: str
    queued: int
    flows: int
    true_positives: int
    false_positives: int
    hint: Technique | None


@dataclass
class Handover:
    """What happened in the chosen range, or else in the last shift, by real time and not by the flows' times."""

    since: datetime
    until: datetime | None
    raised: dict[str, int]
    """By severity."""
    work: dict[str, dict[str, int]]
    """For each user, how many incidents each kind of action reached. What was undone is left out."""
    suppressions: int
    notes: list[int]
    """The ids of the latest changes that have a note."""


@dataclass
class DashboardSummary:
    states: dict[str, int]
    flows: int
    """Of the incidents in the queue."""
    unowned: int
    ages: dict[str, dict[str, int]]
    """The queue by severity and age."""
    verdicts: dict[str, int]
    families: list[FamilyCounts]
    sources: dict[str, int]
    targets: dict[str, int]
    step: int
    trend: dict[str, dict[int, int]]
    """Current incidents by severity, and by the first second of the span of about `step` seconds that they began in."""
    handover: Handover


def summarise(search: Search, zone: tzinfo = UTC) -> DashboardSummary:
    """`zone` is the one whose days, months and years the trend follows."""
    current, moment = [Incident.state.in_(CURRENT), *search.filters()], now()
    limits = {name: moment - timedelta(hours=hours) for name, (_, hours) in AGES.items() if hours}
    age = sa.case(*((Incident.created > limit, name) for name, limit in limits.items()), else_=list(AGES)[-1])
    unowned = Incident.owner.is_(None).label("unowned")
    keys = (
        Incident.family,
        Incident.technique,
        Incident.state,
        Incident.verdict,
        Incident.severity,
        unowned,
        age.label("age"),
    )
    measures = (
        sa.func.count().label("incidents"),
        sa.func.sum(Incident.flows).label("flows"),
        sa.func.min(Incident.first_seen).label("earliest"),
        sa.func.max(Incident.first_seen).label("latest"),
    )
    cells = _rows(keys, measures, current)
    queued = [cell for cell in cells if cell.state in QUEUED]
    step, trend = _trend(current, [time for cell in cells for time in (cell.earliest, cell.latest) if time], zone)
    return DashboardSummary(
        states=_total(cells, "state"),
        flows=sum(int(cell.flows) for cell in queued),
        unowned=_total(queued, "unowned").get(True, 0),
        ages={
            name: _total([cell for cell in queued if cell.severity == level], "age")
            for level, name in reversed(list(enumerate(SEVERITIES)))
        },
        verdicts=_total([cell for cell in cells if cell.verdict], "verdict"),
        families=_families(cells),
        sources=busiest_hosts(search, "source", TOP),
        targets=busiest_hosts(search, "target", TOP),
        step=step,
        trend=trend,
        handover=_handover(search),
    )


def _count(table: Any, *conditions: Any) -> int:
    return db.session.scalar(sa.select(sa.func.count()).select_from(table).where(*conditions)) or 0


def _rows(keys: Any, measures: Any, conditions: Any) -> list[Any]:
    return list(db.session.execute(sa.select(*keys, *measures).where(*conditions).group_by(*keys)))


def _total(cells: list[Any], key: str) -> dict[Any, int]:
    totals: Counter[Any] = Counter()
    for cell in cells:
        totals[getattr(cell, key)] += cell.incidents
    return dict(totals)


def _families(cells: list[Any]) -> list[FamilyCounts]:
    by_name = defaultdict(list)
    for cell in cells:
        by_name[cell.family].append(cell)
    families = []
    for name, own in by_name.items():
        queued, verdicts = [cell for cell in own if cell.state in QUEUED], _total(own, "verdict")
        counts = sum(cell.incidents for cell in queued), sum(int(cell.flows) for cell in queued)
        judged = verdicts.get("true positive", 0), verdicts.get("false positive", 0)
        if queued or any(judged):
            families.append(FamilyCounts(name, *counts, *judged, TECHNIQUES.get(own[0].technique)))
    return sorted(families, key=lambda family: (-family.queued, -family.flows, family.name))


def _trend(current: list[Any], starts: list[datetime], zone: tzinfo) -> tuple[int, dict[str, dict[int, int]]]:
    """`starts` holds at least the first and the last time at which an incident began."""
    if not starts:
        return 1, {}
    step, edges = bar_edges(math.floor(min(starts).timestamp()), math.floor(max(starts).timestamp()), zone)
    # The bars are told apart by the same comparison as in the search that each one opens.
    bars = [(Incident.first_seen < datetime.fromtimestamp(end, UTC), bar) for bar, end in enumerate(edges[1:])]
    trend: dict[str, dict[int, int]] = {name: {} for name in reversed(SEVERITIES)}
    for level, bar, incidents in _rows((Incident.severity, sa.case(*bars).label("bar")), [sa.func.count()], current):
        if bar is not None:
            trend[SEVERITIES[level]][edges[bar]] = incidents
    return step, trend


def _handover(search: Search) -> Handover:
    until = search.until
    since = search.since or (until or now()) - SHIFT

    def during(time: Any) -> list[Any]:
        return [time >= since, time < until] if until else [time >= since]

    arrivals = Search(state="current", run=search.run, arrived_since=since, arrived_until=until).conditions()
    raised = dict(_rows([Incident.severity], [sa.func.count()], arrivals))
    done = [HistoryEntry.change_id == Change.id, *during(Change.created), ~_is_undo(Change), ~_was_undone()]
    made = during(Suppression.created)
    if search.run:
        done.append(HistoryEntry.incident_id.in_(sa.select(Incident.id).filter_by(run_id=search.run)))
        made.append(Suppression.id.in_(sa.select(Incident.suppression_id).filter_by(run_id=search.run)))
    work: dict[str, Counter[str]] = defaultdict(Counter)
    for user, action, verdict, incidents in _rows(
        (Change.user, Change.action, Change.verdict), [sa.func.count(HistoryEntry.incident_id.distinct())], done
    ):
        work[user][verdict or action] += incidents
    noted = sa.select(Change.id).where(*done, Change.note != "", Change.action != "suppressed").distinct()
    return Handover(
        since=since,
        until=until,
        raised={name: raised.get(level, 0) for level, name in reversed(list(enumerate(SEVERITIES)))},
        work={user: dict(done.most_common()) for user, done in work.items()},
        suppressions=_count(Suppression, *made),
        notes=list(db.session.scalars(noted.order_by(Change.id.desc()).limit(TOP))),
    )


def _is_undo(change: Any) -> sa.ColumnElement[bool]:
    return change.action.startswith("undid ")


def _was_undone() -> sa.ColumnElement[bool]:
    """An undo takes back its user's own change, and only on the incidents that nobody has revised since."""
    later, undo = sa.orm.aliased(HistoryEntry), sa.orm.aliased(Change)
    follows = (later.incident_id == HistoryEntry.incident_id) & (later.revision == HistoryEntry.revision + 1)
    return sa.exists().where(follows, later.change_id == undo.id, undo.user == Change.user, _is_undo(undo))
