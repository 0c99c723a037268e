"""Verdicts as labels. Only true and false positives are: an expected or a suppressed scan is still a scan."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.adaptation.presumed_benign import suspect_rows
from app.store import site
from app.store.database import db, upsert
from app.store.incidents import member_rows
from app.store.runs import flows_at
from app.store.tables import Incident, IncidentHost, Run, StoredModel
from app.store.tables.models import UntickedVerdict
from ml.adaptation.sampling import InputReader, inputs_and_labels, labelled_as
from ml.correlation.incidents import BY_ANALYST
from ml.errors import InputError
from ml.flows.labels import OTHER, group_of
from ml.flows.table import BENIGN, UNKNOWN

CONFIRMED, REFUTED = "true positive", "false positive"
MOST_INCIDENTS = 500
MOST_FLOWS = 200
"""The most flows taken from one incident, so that a flood does not outweigh every other verdict."""
HELD_EVERY = 5
"""Every fifth flow of an incident is never trained on."""
UNNAMED = "confirmed attack"
_UNTICKED = Incident.id.in_(sa.select(UntickedVerdict.incident_id))


@dataclass
class VerdictFlows:
    """The flows of ticked verdicts, as `ml.adaptation.sampling.inputs_and_labels` gives them."""

    taught: list[pa.Table] = field(default_factory=list)
    held: list[pa.Table] = field(default_factory=list)
    unreadable: int = 0
    """Incidents whose flows are no longer stored, or lack the model's columns."""


def reviewed(model: StoredModel, *conditions: sa.ColumnElement[bool]) -> Sequence[Incident]:
    """The latest incidents whose verdict can be a label. Real and synthetic traffic are never mixed."""
    query = (
        sa.select(Incident).join(Run).where(Incident.verdict.in_((CONFIRMED, REFUTED)), Incident.flows > 0, *conditions)
    )
    query = query.where(Run.synthetic == model.synthetic).options(sa.orm.contains_eager(Incident.run))
    newest = query.order_by(Incident.changed.desc().nulls_last(), Incident.id.desc())
    return db.session.scalars(newest.limit(MOST_INCIDENTS)).all()


def ticked(model: StoredModel) -> Sequence[Incident]:
    return reviewed(model, ~_UNTICKED)


def unticked_ids() -> set[int]:
    return set(db.session.scalars(sa.select(UntickedVerdict.incident_id)))


def choose_verdicts(use: Collection[int], leave: Collection[int], user: str) -> None:
    """Tick and untick incidents' verdicts, for this retraining and later ones."""
    before = unticked_ids()
    left = db.session.scalars(sa.select(Incident.id).where(Incident.id.in_(set(leave) - before))).all()
    for incident_id in left:
        upsert(UntickedVerdict, incident_id=incident_id)
    if again := before & set(use):
        db.session.execute(sa.delete(UntickedVerdict).where(UntickedVerdict.incident_id.in_(again)))
    if left or again:
        site.audit(user, "chose verdicts to train on", f"unticked {sorted(left)}, ticked {sorted(again)}")
    db.session.commit()


def label_of(incident: Incident) -> tuple[str, str]:
    """The class and group that an incident's verdict gives its flows."""
    if incident.verdict == REFUTED:
        return BENIGN, BENIGN
    if incident.family == UNKNOWN or incident.pathway == BY_ANALYST:
        return UNNAMED, OTHER
    return incident.family, incident.group or group_of(incident.family) or OTHER


def judged_flows(incidents: Sequence[Incident], dialect: str | None, reading: InputReader) -> VerdictFlows:
    judged = VerdictFlows()
    for incident, rows in _own_rows(incidents):
        label, group = label_of(incident)
        is_held = np.arange(len(rows)) % HELD_EVERY == HELD_EVERY - 1
        taught, held = _thinned(rows[~is_held], MOST_FLOWS), _thinned(rows[is_held], MOST_FLOWS // (HELD_EVERY - 1))
        flows = flows_at(incident.run, np.concatenate([taught, held]))
        flows = labelled_as(flows, [label] * flows.num_rows, [group] * flows.num_rows)
        is_held = np.isin(flows["row"].to_numpy(), held)
        try:
            parts = [inputs_and_labels(flows.filter(chosen), dialect, reading) for chosen in (~is_held, is_held)]
        except InputError:
            parts = []
        if parts and parts[0].num_rows:
            judged.taught.append(parts[0].slice(0, MOST_FLOWS))
            judged.held.append(parts[1])
        else:
            judged.unreadable += 1
    return judged


def _own_rows(incidents: Sequence[Incident]) -> Iterator[tuple[Incident, np.ndarray]]:
    """A flow of several incidents gets one label, and is not benign while another of them is suspect."""
    taken: dict[int, np.ndarray] = {}
    own = {}
    for incident in sorted(incidents, key=lambda each: each.verdict == REFUTED):
        rows, earlier = member_rows(incident), taken.get(incident.run_id, np.empty(0, np.int64))
        own[incident] = rows[~np.isin(rows, earlier)]
        taken[incident.run_id] = np.concatenate([earlier, own[incident]])
    for incident in incidents:
        rows = own[incident]
        if incident.verdict == REFUTED:
            rows = rows[~np.isin(rows, _suspect_beside(incident))]
        if len(rows):
            yield incident, rows


def _suspect_beside(incident: Incident) -> np.ndarray:
    """The rows of the suspect incidents that share a host with one, whether or not their verdicts are ticked."""
    sharing = sa.select(IncidentHost.incident_id).filter_by(address=incident.top_source)
    others = Incident.id.in_(sharing) & (Incident.id != incident.id)
    return suspect_rows({incident.run_id: 0}, among=others)


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows, in up to ten stretches, so that a long incident costs few reads."""
    if len(rows) <= most:
        return rows
    length = most // 10
    return rows[(np.linspace(0, len(rows) - length, 10).astype(int)[:, None] + np.arange(length)).ravel()]
