"""Labelling proposed flows, a round at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from app.jobs import queue
from app.store import files, site
from app.store.database import db
from app.store.tables import Job
from app.store.tables.models import Labelling
from ml.adaptation.labels import checked_label, with_labels
from ml.adaptation.options import LearnOptions, ProposeOptions
from ml.errors import InputError
from ml.flows.labels import group_of
from ml.flows.storage import read_rows
from ml.flows.table import BENIGN


def all_labellings() -> Sequence[Labelling]:
    query = sa.select(Labelling).options(sa.orm.selectinload(Labelling.proposals))
    return db.session.scalars(query.order_by(Labelling.id.desc())).all()


def proposed_flows(labelling: Labelling, round: int) -> list[dict[str, Any]]:
    """The flows of one round, each with its `position` and its `label` so far."""
    proposals = [proposal for proposal in labelling.proposals if proposal.round == round]
    flows = read_rows(files.path_of(labelling.file), [proposal.position for proposal in proposals]).to_pylist()
    return [
        flow | {"position": each.position, "label": each.label} for flow, each in zip(flows, proposals, strict=True)
    ]


def save_labels(labelling: Labelling, labels: Mapping[int, str], user: str) -> None:
    """Set the labels of proposed flows, given by position. An empty one takes a label back."""
    proposals = {proposal.position: proposal for proposal in labelling.proposals}
    if strangers := labels.keys() - proposals.keys():
        raise InputError(f"Flow {min(strangers)} was not proposed, so it cannot be labelled here.")
    checked = {position: checked_label(label) for position, label in labels.items()}
    changes = {position: label for position, label in checked.items() if label != proposals[position].label}
    for position, label in changes.items():
        proposals[position].label = label
    if changes:
        site.audit(user, "labelled flows", f"{len(changes):,} of {labelling.name}")
    db.session.commit()


def attack_label(name: str) -> str:
    """The label of a flow that is said to be an attack, whatever is typed as its class."""
    if group_of(name) not in (None, BENIGN):
        return name
    return next(label for label in (f"{name} attack".strip(), "attack") if group_of(label) not in (None, BENIGN))


def labelled_flows(labelling: Labelling) -> pa.Table:
    """The whole sample, with the labels so far."""
    flows = pq.read_table(files.path_of(labelling.file))
    labels = {proposal.position: proposal.label for proposal in labelling.proposals}
    return with_labels(flows, [labels.get(position) for position in range(flows.num_rows)])


def start_next_round(labelling: Labelling, options: ProposeOptions, user: str) -> Job:
    return _start("propose", "Propose more flows to label from", labelling, options.model_dump(), user)


def start_teaching(labelling: Labelling, options: LearnOptions, user: str) -> Job:
    """Make a new model from the labelling's own model and all its labels."""
    return _start("teach", "Learn from the labels of", labelling, options.model_dump(), user)


def delete_labelling(labelling: Labelling, user: str) -> None:
    site.audit(user, "deleted labels", labelling.name)
    db.session.delete(labelling)
    db.session.commit()
    files.remove(labelling.file)


def _start(step: str, title: str, labelling: Labelling, options: dict[str, Any], user: str) -> Job:
    if labelling.model is None:
        raise InputError("The model that these flows were proposed for has been deleted; start again with another.")
    request = {"step": step, "labelling": labelling.id, "options": options}
    return queue.submit("adapt", f"{title} {labelling.name}", user, model=labelling.model, request=request)
