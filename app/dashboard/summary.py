"""What needs an analyst now, in numbers."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app import forms
from app.charts.activity import step_for
from app.store.database import db, now
from app.store.tables import Change, Incident, Suppression
from app.store.tables.incidents import QUEUED
from app.triage.attack import Hint, family_hint
from app.triage.search import Id, Search
from ml.incidents import SEVERITIES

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
class Family:
    name: str
    queued: int
    flows: int
    true_positives: int
    false_positives: int
    hint: Hint | None


@dataclass
class Handover:
    """What happened by the clock on the wall: in the range, or else in the last shift."""

    since: datetime
    until: datetime | None
    raised: dict[str, int]
    """By severity."""
    work: dict[str, dict[str, int]]
    """For each user, how many incidents each kind of action reached."""
    suppressions: int
    notes: list[int]
    """The ids of the latest changes that have a note."""


@dataclass
class Summary:
    states: dict[str, int]
    flows: int
    """Of the incidents in the queue."""
    unowned: int
    ages: dict[str, dict[str, int]]
    """The queue by severity and age."""
    verdicts: dict[str, int]
    families: list[Family]
    sources: dict[str, int]
    targets: dict[str, int]
    step: int
    trend: dict[str, dict[int, int]]
    """Incidents in any state by severity, and by the first second of the span of `step` seconds that they began in."""
    handover: Handover


def summarise(search: Search, utc_offset: int = 0) -> Summary:
    """`utc_offset`, in seconds, makes the trend's days begin at the reader's midnight."""
    current, moment = [Incident.state != "superseded", *search.filters()], now()
    limits = {name: moment - timedelta(hours=hours) for name, (_, hours) in AGES.items() if hours}
    age = sa.case(*((Incident.created > limit, name) for name, limit in limits.items()), else_=list(AGES)[-1])
    unowned = Incident.owner.is_(None).label("unowned")
    keys = (
        Incident.family,
        Incident.group,
        Incident.state,
        Incident.verdict,
        Incident.severity,
        unowned,
        age.label("age"),
    )
    cells = _rows(keys, [sa.func.count().label("incidents"), sa.func.sum(Incident.flows).label("flows")], current)
    queued = [cell for cell in cells if cell.state in QUEUED]
    step, trend = _trend(current, utc_offset)
    return Summary(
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


def busiest_hosts(search: Search, side: str, most: int) -> dict[str, int]:
    """How many incidents each host is the main source or target of."""
    host, incidents = Incident.top_source if side == "source" else Incident.top_target, sa.func.count()
    query = sa.select(host, incidents).where(host.is_not(None), *search.conditions()).group_by(host)
    return dict(db.session.execute(query.order_by(incidents.desc(), host).limit(most)).all())  # type: ignore[arg-type]


def _rows(keys: Any, measures: Any, conditions: Any) -> list[Any]:
    return list(db.session.execute(sa.select(*keys, *measures).where(*conditions).group_by(*keys)))


def _total(cells: list[Any], key: str) -> dict[Any, int]:
    totals: Counter[Any] = Counter()
    for cell in cells:
        totals[getattr(cell, key)] += cell.incidents
    return dict(totals)


def _families(cells: list[Any]) -> list[Family]:
    by_name = defaultdict(list)
    for cell in cells:
        by_name[cell.family].append(cell)
    families = []
    for name, own in by_name.items():
        queued, verdicts = [cell for cell in own if cell.state in QUEUED], _total(own, "verdict")
        counts = sum(cell.incidents for cell in queued), sum(int(cell.flows) for cell in queued)
        judged = verdicts.get("true positive", 0), verdicts.get("false positive", 0)
        if queued or any(judged):
            families.append(Family(name, *counts, *judged, family_hint(name, own[0].group)))
    return sorted(families, key=lambda family: (-family.queued, -family.flows, family.name))


def _trend(current: list[Any], utc_offset: int) -> tuple[int, dict[str, dict[int, int]]]:
    timed = sa.select(Incident.first_seen).where(Incident.first_seen.is_not(None), *current).limit(1)
    first, last = (db.session.scalar(timed.order_by(way)) for way in (Incident.first_seen, Incident.first_seen.desc()))
    if not (first and last):
        return 1, {}
    step = step_for(int(first.timestamp()), int(last.timestamp()))
    second = sa.cast(sa.extract("epoch", Incident.first_seen), sa.BigInteger)
    start = (second - (second + utc_offset) % step).label("start")
    trend: dict[str, dict[int, int]] = {name: {} for name in reversed(SEVERITIES)}
    for level, began, incidents in _rows((Incident.severity, start), [sa.func.count()], current):
        if began is not None:
            trend[SEVERITIES[level]][began] = incidents
    return step, trend


def _handover(search: Search) -> Handover:
    until = search.until
    since = search.since or (until or now()) - SHIFT

    def during(time: Any) -> list[Any]:
        return [time >= since, time < until] if until else [time >= since]

    arrivals = Search(state="any", run=search.run, arrived_since=since, arrived_until=until).conditions()
    raised = dict(_rows([Incident.severity], [sa.func.count()], [Incident.state != "superseded", *arrivals]))
    work: dict[str, Counter[str]] = defaultdict(Counter)
    for user, action, verdict, incidents in _rows(
        (Change.user, Change.action, Change.verdict), [sa.func.sum(Change.incidents)], during(Change.created)
    ):
        work[user][verdict or action] += int(incidents)
    noted = sa.select(Change.id).where(*during(Change.created), Change.note != "", Change.action != "suppressed")
    return Handover(
        since=since,
        until=until,
        raised={name: raised.get(level, 0) for level, name in reversed(list(enumerate(SEVERITIES)))},
        work={user: dict(done.most_common()) for user, done in work.items()},
        suppressions=db.session.scalar(sa.select(sa.func.count()).where(*during(Suppression.created))) or 0,
        notes=list(db.session.scalars(noted.order_by(Change.id.desc()).limit(TOP))),
    )
