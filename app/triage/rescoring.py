"""Keeps analysts' work when a dataset is scored again.

Incidents are recognised by the flows that they share or, if they have none, by their hosts, names and times.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.store import incident_history
from app.store.database import changed, db, take_lock
from app.store.incidents import member_rows, save_incidents, scored_before, supersede_earlier
from app.store.runs import flows_at
from app.store.tables import Change, Incident, IncidentTerms, Run
from app.store.tables.runs import IncidentSummary
from ml.correlation import incidents
from ml.detection.contract import PATHWAY
from ml.detection.registry import DETECTORS
from ml.flows.table import HOST_AND_TIME, IDENTITY

CONFIRMED = "true positive"
_COMPETITIONS = {detector.policy.family: detector.exclusive_within for detector in DETECTORS}


class _Overlap(NamedTuple):
    earlier: Incident
    flows: int


def save_scoring(run: Run, found: Sequence[incidents.DetectedIncident]) -> None:
    """Save a dataset's incidents and leads in place of those from earlier scorings that nobody has touched."""
    take_lock("incidents")
    db.session.flush()
    save_incidents(run, found, originals=_carry_over(run, found))
    supersede_earlier(run)


def _carry_over(run: Run, found: Sequence[incidents.DetectedIncident]) -> dict[str, int]:
    """Move to a new run the triaged incidents that it found again, so that saving updates them in place.

    A verdict is about particular flows under a particular family, and teaches models so. An incident whose flows are
    now named or grouped otherwise therefore stays as it is, and the result gives its id by the key of each duplicate.
    """
    # An incident that an analyst opened stays as it is, and must not close what a detector finds in the same flows.
    touched = scored_before(run) & ~incident_history.UNTOUCHED & (Incident.pathway != incidents.BY_ANALYST)
    query = (
        sa.select(Incident)
        .where(touched)
        .options(sa.orm.undefer(Incident.members), sa.orm.selectinload(Incident.hosts))
    )
    stored = db.session.scalars(query.order_by(Incident.run_id.desc())).all()
    if not (stored and found):
        return {}
    overlaps, triaged = _overlaps(run, found, stored)
    moved: dict[Incident, incidents.DetectedIncident] = {}
    originals: dict[str, int] = {}
    for place, shared in overlaps.items():
        new, largest = (
            found[place],
            max(shared, key=lambda each: (each.flows, each.earlier.family == found[place].family)),
        )
        earlier, holds_most = largest.earlier, 2 * largest.flows > largest.earlier.flows
        if not (2 * triaged[place] > new.flows or (holds_most and _may_grow(earlier, new))):
            continue
        # A confirmed attack's flows must not come under another verdict.
        agrees = earlier.verdict == CONFIRMED or all(each.earlier.verdict != CONFIRMED for each in shared)
        main_part = 2 * largest.flows > triaged[place]
        if holds_most and main_part and agrees and new.family == earlier.family and earlier not in moved:
            moved[earlier] = new
        else:
            originals[new.key] = earlier.id
    taken = {*originals, *(new.key for new in moved.values())}
    waiting = defaultdict(list)
    for earlier in stored:
        if earlier not in moved:
            waiting[earlier.family, earlier.source_count].append(earlier)
    for new in sorted((each for each in found if each.key not in taken), key=lambda each: each.lead):
        alike = waiting[new.family, new.source_count]
        if same := next((each for each in alike if _same_without_flows(each, new)), None):
            moved[same] = new
            alike.remove(same)
    _move(moved, run)
    return originals


def _same_without_flows(earlier: Incident, new: incidents.DetectedIncident) -> bool:
    """Whether one of a family that had no flows is found again: between the same hosts, names and times."""
    if earlier.flows or not (earlier.first_seen and earlier.last_seen and new.first_seen and new.last_seen):
        return False
    return (
        earlier.first_seen <= new.last_seen
        and new.first_seen <= earlier.last_seen
        and set(earlier.indicators) == set(new.indicators)
        and (earlier.domains == new.domains or not set(earlier.domains).isdisjoint(new.domains))
        and {(host.side, host.address) for host in earlier.hosts}
        == {("source", each) for each in new.sources} | {("target", each) for each in new.targets}
    )


def _are_rivals(earlier: Incident, new: incidents.DetectedIncident) -> bool:
    """Whether two would be accounts of one attack if they shared flows. A beacon's flows may also carry a theft."""
    claims = {
        _COMPETITIONS.get(each.family, each.family if each.pathway == PATHWAY else None) for each in (earlier, new)
    }
    return len(claims) == 1 or None in claims


def _may_grow(earlier: Incident, new: incidents.DetectedIncident) -> bool:
    """Flows that nobody has seen may join an attack between the same hosts, but never one that was dismissed."""
    sides = (
        (earlier.source_count, earlier.top_source, new.sources),
        (earlier.target_count, earlier.top_target, new.targets),
    )
    same_hosts = all(hosts == [top] for count, top, hosts in sides if count == 1)
    return same_hosts and (earlier.state != "closed" or earlier.verdict == CONFIRMED)


def _move(moved: dict[Incident, incidents.DetectedIncident], run: Run) -> None:
    if resized := [earlier.id for earlier, new in moved.items() if earlier.flows != new.flows]:
        change = Change(user=incident_history.SYSTEM, action="scored it again, which changed its flows")
        incident_history.record(change, Incident.id.in_(resized))
    for earlier, new in moved.items():
        changed(sa.update(Incident).filter_by(id=earlier.id).values(run_id=run.id, key=new.key, members=b""))
    for table in (IncidentTerms, IncidentSummary):
        db.session.execute(sa.delete(table).where(table.incident_id.in_([earlier.id for earlier in moved])))


def _overlaps(
    run: Run, found: Sequence[incidents.DetectedIncident], touched: Sequence[Incident]
) -> tuple[dict[int, list[_Overlap]], np.ndarray]:
    """By place in `found`: the triaged incidents that share its flows, and how many of its flows any of them has."""
    overlaps = defaultdict(list)
    rows, places = _joined([each.rows for each in found])
    seen = np.zeros(len(rows), bool)
    for earlier_run, group in groupby(touched, lambda each: each.run):
        own = list(group)
        earlier_rows, owners = _joined([member_rows(each) for each in own])
        at, earlier_at = _same_flows(run, rows, earlier_run, earlier_rows)
        pairs, pair_of, counts = np.unique(
            places[at] * len(own) + owners[earlier_at], return_inverse=True, return_counts=True
        )
        rivals = np.array([_are_rivals(own[pair % len(own)], found[pair // len(own)]) for pair in pairs.tolist()], bool)
        for pair, flows in zip(pairs[rivals].tolist(), counts[rivals].tolist(), strict=True):
            overlaps[pair // len(own)].append(_Overlap(own[pair % len(own)], flows))
        seen[at[rivals[pair_of]]] = True
    return overlaps, np.bincount(places[seen], minlength=len(found))


def _joined(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Arrays end to end, and the place among them that each value came from."""
    return np.concatenate(parts).astype(np.int64), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _same_flows(run: Run, rows: np.ndarray, earlier_run: Run, earlier_rows: np.ndarray) -> list[np.ndarray]:
    """The places in `rows` and in `earlier_rows` of every pair that is one flow. A flow may be in either many times."""
    flows, earlier = pa.array(rows), pa.array(earlier_rows)
    if run.flows != earlier_run.flows:
        # The files were read again with another result, so a row number no longer means the same flow.
        flows, earlier = _identities(run, rows), _identities(earlier_run, earlier_rows)
    new = pa.table({"flow": flows, "at": np.arange(len(flows))})
    pairs = new.join(pa.table({"flow": earlier, "earlier": np.arange(len(earlier))}), "flow", join_type="inner")
    return [pairs[name].to_numpy() for name in ("at", "earlier")]


def _identities(run: Run, rows: np.ndarray) -> pa.ChunkedArray | pa.Array:
    flows = flows_at(run, rows, list(IDENTITY))
    if not set(HOST_AND_TIME) <= set(flows.column_names):
        return pa.nulls(len(rows), pa.string())
    texts = (flows[name].cast(pa.string()) for name in IDENTITY if name in flows.column_names)
    identities = pc.binary_join_element_wise(*texts, " ", null_handling="replace").to_numpy()
    # Records that look alike are told apart by their order, so that each pairs with at most one.
    _, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
    counts: Counter[str] = Counter()
    numbered = []
    for identity in identities[firsts]:
        counts[identity] += 1
        numbered.append(f"{identity} {counts[identity]}")
    return pa.array(numbered).take(places)
