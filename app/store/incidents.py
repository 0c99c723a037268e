"""Incidents in SQL: saving what scoring found, and recording verdicts."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from app.store.database import changed, db
from app.store.tables import Activity, Incident, IncidentHost, Run
from ml import incidents
from ml.errors import InputError

UNDECIDED = "undecided"
VERDICTS = ("true positive", "false positive", "expected", "duplicate", UNDECIDED)
LONGEST_NOTE = 10_000


def save_incidents(run: Run, found: Sequence[incidents.Incident], *, growing: bool = False) -> None:
    """Add a run's incidents. With `growing`, one that is already stored is updated and keeps its earlier flows."""
    known = {}
    if growing:
        query = sa.select(Incident).where(Incident.run_id == run.id, Incident.key.in_([each.key for each in found]))
        known = {stored.key: stored for stored in db.session.scalars(query)}
    for incident in found:
        stored = known.get(incident.key) or Incident(run_id=run.id, key=incident.key, members=b"")
        for name in ("family", "pathway", "title", "evidence", "score", "flows", "source_count", "target_count"):
            setattr(stored, name, getattr(incident, name))
        stored.first_seen, stored.last_seen = incident.first_seen, incident.last_seen
        stored.severity = incidents.SEVERITIES.index(incident.severity)
        stored.top_source = next(iter(incident.sources), None)
        stored.top_target = next(iter(incident.targets), None)
        stored.ports = list(incident.ports)
        stored.alerts = [[int(row), float(score)] for row, score in incident.alerts]
        if len(incident.rows):
            stored.members += _pack(incident.rows)
        sides = {
            "source": zip(incident.sources, incident.source_flows, strict=True),
            "target": zip(incident.targets, incident.target_flows, strict=True),
        }
        stored.hosts = [
            IncidentHost(side=side, address=address, flows=flows) for side in sides for address, flows in sides[side]
        ]
        seconds: Counter[int] = Counter()
        for moment, flows in incident.activity:
            seconds[int(moment.timestamp())] += flows
        stored.activity = [Activity(second=second, flows=flows) for second, flows in seconds.items() if flows]
        db.session.add(stored)


def supersede_earlier(run: Run) -> None:
    """Take out of the queue the untouched incidents from earlier scorings of the same dataset."""
    earlier = sa.select(Run.id).where(Run.dataset_id == run.dataset_id, Run.id != run.id)
    changed(sa.update(Incident).where(Incident.run_id.in_(earlier), Incident.revision == 0).values(state="superseded"))


def runs_with_incidents() -> Sequence[Run]:
    current = sa.exists().where(Incident.run_id == Run.id, Incident.state != "superseded")
    return db.session.scalars(sa.select(Run).where(current).order_by(Run.id.desc())).all()


def member_rows(incident: Incident) -> np.ndarray:
    """The rows of all the incident's flows in its run, in order."""
    parts, packed = [np.empty(0, dtype=np.int64)], memoryview(incident.members)
    while packed:
        end = 4 + int.from_bytes(packed[:4], "little")
        parts.append(np.frombuffer(zlib.decompress(packed[4:end]), dtype="<i8").cumsum())
        packed = packed[end:]
    return np.sort(np.concatenate(parts))


def record_verdict(incident: Incident, revision: int, verdict: str, note: str, user: str) -> None:
    """Record a verdict, unless someone else has recorded one since `revision` was shown."""
    if verdict not in VERDICTS:
        raise InputError(f"The verdict must be one of: {', '.join(VERDICTS)}.")
    if len(note) > LONGEST_NOTE:
        raise InputError(f"A note may have {LONGEST_NOTE:,} characters, and this one has {len(note):,}.")
    state = "open" if verdict == UNDECIDED else "closed"
    unchanged = sa.update(Incident).where(Incident.id == incident.id, Incident.revision == revision)
    if not changed(unchanged.values(state=state, verdict=verdict, revision=revision + 1)):
        raise InputError("Someone recorded a verdict while you had this page open; read it, then record yours again.")
    db.session.commit()


def _pack(rows: np.ndarray) -> bytes:
    """Rows as deflated differences behind their length: a million neighbours take a few kilobytes."""
    deflated = zlib.compress(np.diff(rows, prepend=0).astype("<i8").tobytes(), 1)
    return len(deflated).to_bytes(4, "little") + deflated
