"""Keeps stored incidents' priorities in step with their hosts' ratings and other incidents."""

from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from app.store.database import db, take_lock
from app.store.detection_coverage import home_test, visibility_of
from app.store.hosts import RATING
from app.store.tables import Incident, Run
from ml.correlation.priority import RELATED_DAYS, Priority, PriorityFacts, priorities

_DISMISSED = sa.or_(
    Incident.lead,
    Incident.state.in_(("suppressed", "superseded")),
    sa.func.coalesce(Incident.verdict, "").in_(("false positive", "expected")),
)
_FACTS = (
    *(Incident.technique, Incident.group, Incident.pathway, Incident.plain_severity, Incident.succeeded),
    *(Incident.top_source, Incident.top_target, Incident.last_seen, _DISMISSED, RATING),
)
_RESULTS = (Incident.priority, Incident.priority_parts, Incident.compromise, Incident.suspect)
_HOSTS_AT_ONCE = 5000


def prioritise(concerned: sa.ColumnElement[bool]) -> None:
    """Work out the priority of some incidents again, and of the others that their inside hosts had at that time."""
    take_lock("incidents")
    networks: defaultdict[int | None, list[Any]] = defaultdict(list)
    for row in _rows(concerned):
        networks[None if row.kind == "sensor" else row.run_id].append(row)
    for run_id, own in networks.items():
        same_network = Run.kind == "sensor" if run_id is None else Run.id == run_id
        is_home = home_test_for(same_network)
        suspects = sorted({each.suspect for each in priorities(_facts(own), is_home) if each.suspect})
        # A neighbour's own neighbours are read too, since its priority depends on them.
        changing, context = _near(own, RELATED_DAYS + 1), _near(own, 2 * RELATED_DAYS + 2)
        rows, updating = {row.id: row for row in own}, {row.id for row in own}
        for at in range(0, len(suspects), _HOSTS_AT_ONCE):
            theirs = same_network & Incident.suspect.in_(suspects[at : at + _HOSTS_AT_ONCE])
            rows |= {row.id: row for row in _rows(theirs & context)}
            updating.update(db.session.scalars(sa.select(Incident.id).join(Run).where(theirs, changing)))
        updates = [
            {"id": row.id} | {column.key: value for column, value in zip(_RESULTS, priority, strict=True)}
            for row, priority in zip(rows.values(), priorities(_facts(list(rows.values())), is_home), strict=True)
            if row.id in updating and priority != Priority(*row[-len(_RESULTS) :])
        ]
        if updates:
            db.session.execute(sa.update(Incident), updates)


def _rows(condition: sa.ColumnElement[bool]) -> list[Any]:
    query = sa.select(*_FACTS, Incident.id, Incident.run_id, Run.kind, *_RESULTS).select_from(Incident).join(Run)
    return list(db.session.execute(query.where(condition)))


def _facts(rows: list[Any]) -> list[PriorityFacts]:
    return [PriorityFacts(*row[: len(_FACTS)]) for row in rows]


def _near(rows: list[Any], days: int) -> sa.ColumnElement[bool]:
    times, margin = [row.last_seen for row in rows if row.last_seen], timedelta(days=days)
    untimed = Incident.last_seen.is_(None)
    return untimed | Incident.last_seen.between(min(times) - margin, max(times) + margin) if times else untimed


def home_test_for(runs: sa.ColumnElement[bool]) -> Callable[[str], bool]:
    """By the site's home networks, and those inferred from the runs' own sources."""
    latest = sa.select(sa.func.max(Run.id)).where(runs).group_by(Run.sensor_id).correlate(None)
    sources = db.session.scalars(sa.select(Run).where(Run.id.in_(latest))).all()
    return home_test({network for run in sources for network in visibility_of(run).inferred_home})
