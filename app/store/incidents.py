"""Saving the incidents that scoring found."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.store import incident_history, search_index
from app.store.cases import add_to_cases
from app.store.daily_budget import admit
from app.store.database import changed, db, now, take_lock
from app.store.domains import domain_rows
from app.store.hosts import apply_criticality
from app.store.incident_history import UNTOUCHED
from app.store.outbox import announce
from app.store.priority import prioritise
from app.store.suppressions import apply_rules
from app.store.tables import ActivityBin, Change, Incident, IncidentDomain, IncidentHost, Run, Table
from app.store.tables.incidents import QUEUED
from ml.correlation import incidents
from ml.flows.packed_addresses import packed

_COPIED = (
    *("family", "group", "pathway", "title", "evidence", "score", "flows", "source_count", "target_count"),
    *("technique", "port_count", "first_seen", "last_seen", "next_step", "domains", "indicators", "parts", "lead"),
    "succeeded",
)


def save_incidents(
    run: Run,
    found: Sequence[incidents.DetectedIncident],
    *,
    growing: bool = False,
    originals: Mapping[str, int] | None = None,
) -> None:
    """Add a run's incidents and leads, once its flows are stored, and let the rules decide which join the queue.

    One that the run already has is updated. With `growing`, the run is a sensor's, which reports only new flows.
    `originals` gives, by key, the id of the triaged incident that a new one duplicates.
    """
    if not found:
        return
    take_lock("incidents")
    db.session.flush()
    concerned = Incident.run_id == run.id
    if growing:
        concerned &= Incident.key.in_([each.key for each in found])
    ids, notable = _update_known(concerned, found)
    grown = growing and bool(ids)
    indexed = [
        each for each in found if not growing or each.key not in ids or each.flows <= search_index.MOST_LIVE_FLOWS
    ]
    if new := [each for each in found if each.key not in ids]:
        fresh = [
            _values(each) | _first_state(each, originals or {}) | {"run_id": run.id, "key": each.key} for each in new
        ]
        ids.update(db.session.execute(_insert(Incident).returning(Incident.key, Incident.id), fresh).all())
    for table, rows_of in ((IncidentHost, _hosts), (IncidentDomain, domain_rows), (ActivityBin, _activity)):
        if rows := [row | {"incident_id": ids[each.key]} for each in found for row in rows_of(each)]:
            db.session.execute(_insert(table), rows)
    crowds = {ids[each.key] for each in found if growing or _is_crowd(each)}
    search_index.add_terms(run, {ids[each.key]: each.rows for each in indexed}, crowds)
    apply_criticality(concerned)
    apply_rules(concerned, grown=grown)
    prioritise(concerned)
    if notable:
        announce(Incident.id.in_(notable) & Incident.state.in_(QUEUED), "update")
    admit(concerned)
    add_to_cases(run, concerned)


def scored_before(run: Run) -> sa.ColumnElement[bool]:
    """Matches the incidents that remain from earlier scorings of a run's dataset."""
    earlier = sa.select(Run.id).where(Run.dataset_id.is_not(None), Run.dataset_id == run.dataset_id, Run.id != run.id)
    return Incident.run_id.in_(earlier) & (Incident.state != "superseded")


def supersede_earlier(run: Run) -> None:
    """Take out of the queue the untouched incidents from earlier scorings of the same dataset. Leads are deleted."""
    take_lock("incidents")
    untouched = scored_before(run) & UNTOUCHED
    changed(sa.delete(Incident).where(untouched, Incident.state == "lead"))
    announce(untouched & Incident.state.in_(QUEUED), "close")
    superseded = {"state": "superseded", "verdict": None, "revision": Incident.revision + 1}
    changed(sa.update(Incident).where(untouched).values(superseded))


def runs_with_incidents() -> Sequence[Run]:
    current = sa.exists().where(Incident.run_id == Run.id, Incident.state != "superseded")
    return db.session.scalars(sa.select(Run).where(current).order_by(Run.id.desc())).all()


def member_rows(incident: Incident) -> np.ndarray:
    """The rows of all the incident's flows in its run, in order."""
    return np.sort(np.concatenate([np.empty(0, dtype=np.int64), *member_batches(incident.members)]))


def member_batches(members: bytes) -> Iterator[np.ndarray]:
    """An incident's rows, in the batches in which they were stored."""
    packed = memoryview(members)
    while packed:
        end = 4 + int.from_bytes(packed[:4], "little")
        yield np.frombuffer(zlib.decompress(packed[4:end]), dtype="<i8").cumsum()
        packed = packed[end:]


def _update_known(
    concerned: sa.ColumnElement[bool], found: Sequence[incidents.DetectedIncident]
) -> tuple[dict[str, int], list[int]]:
    """The stored incidents' ids by key, and those to report again because they doubled or changed severity."""
    columns = (Incident.key, Incident.id, Incident.members, Incident.flows, Incident.plain_severity, Incident.lead)
    query = sa.select(*columns).where(concerned)
    known = {row.key: row for row in db.session.execute(query)}
    updates, notable, promoted = [], [], []
    for incident in found:
        if stored := known.get(incident.key):
            # An incident that has been raised stays one, even if its signs weaken.
            values = _values(incident) | {"lead": stored.lead and incident.lead}
            if stored.lead and not incident.lead:
                promoted.append(stored.id)
            updates.append(values | {"id": stored.id, "members": stored.members + values["members"]})
            if (incident.flows.bit_length(), values["severity"]) != (stored.flows.bit_length(), stored.plain_severity):
                notable.append(stored.id)
    ids = {key: row.id for key, row in known.items()}
    if updates:
        db.session.execute(sa.update(Incident), updates)
        for table in (IncidentHost, IncidentDomain, ActivityBin):
            db.session.execute(sa.delete(table).where(table.incident_id.in_(ids.values())))
    if promoted:
        _promote(Incident.id.in_(promoted))
    return ids, notable


def _promote(leads: sa.ColumnElement[bool]) -> None:
    """Raise leads that have become incidents. One that was closed returns, since it was judged on weaker signs."""
    change = Change(user=incident_history.SYSTEM, action="raised the lead to an incident")
    waiting = leads & Incident.state.in_(("lead", "closed"))
    incident_history.record(change, waiting, state="held", verdict=incident_history.UNDISMISSED, created=now())


def _first_state(incident: incidents.DetectedIncident, originals: Mapping[str, int]) -> dict[str, Any]:
    if incident.key in originals:
        return {"state": "closed", "verdict": "duplicate", "original_id": originals[incident.key]}
    return {"state": "lead" if incident.lead else "held", "verdict": None, "original_id": None}


def _insert(table: type[Table]) -> sa.Insert:
    """Without the ORM, which would split a batch wherever a value is None."""
    return sa.insert(table.__table__)  # type: ignore[arg-type]


def _values(incident: incidents.DetectedIncident) -> dict[str, Any]:
    severity = incidents.SEVERITIES.index(incident.severity)
    return {name: getattr(incident, name) for name in _COPIED} | {
        "severity": severity,
        "plain_severity": severity,
        "top_source": next(iter(incident.sources), None),
        "top_target": next(iter(incident.targets), None),
        "ports": list(incident.ports),
        "spark": [flows for _, flows in incident.activity],
        "alerts": [[int(row), float(score)] for row, score in incident.alerts],
        "members": _pack(incident.rows) if len(incident.rows) else b"",
    }


def _hosts(incident: incidents.DetectedIncident) -> Iterator[dict[str, Any]]:
    sides = {"source": (incident.sources, incident.source_flows), "target": (incident.targets, incident.target_flows)}
    for side, listed in sides.items():
        for address, flows in dict(zip(*listed, strict=True)).items():
            yield {"side": side, "address": address, "packed": packed(address), "flows": flows}


def _activity(incident: incidents.DetectedIncident) -> Iterator[dict[str, Any]]:
    seconds: Counter[int] = Counter()
    for moment, flows in incident.activity:
        seconds[int(moment.timestamp())] += flows
    return ({"second": second, "flows": flows} for second, flows in seconds.items() if flows)


def _is_crowd(incident: incidents.DetectedIncident) -> bool:
    return max(incident.source_count, incident.target_count) > incidents.MOST_HOSTS


def _pack(rows: np.ndarray) -> bytes:
    """Row numbers as a count followed by compressed differences: a million adjacent rows take a few kilobytes."""
    deflated = zlib.compress(np.diff(rows, prepend=0).astype("<i8").tobytes(), 1)
    return len(deflated).to_bytes(4, "little") + deflated
