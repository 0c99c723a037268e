"""Labelling proposed flows, a round at a time."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from app.jobs import queue
from app.store import files, models, site
from app.store.database import db, take_lock
from app.store.tables import Job, StoredModel
from app.store.tables.models import Labelling, Proposal
from app.web.concurrent_edits import StaleError
from ml.adaptation.labels import checked_label, label_sheet, with_labels
from ml.adaptation.options import LearnOptions, ProposeOptions
from ml.adaptation.sampling import ROW, is_labelled
from ml.errors import InputError
from ml.flows.labels import group_of
from ml.flows.storage import read_rows, write_table
from ml.flows.table import BENIGN

MOST_NAMED = 10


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


def save_labels(
    labelling: Labelling, labels: Mapping[int, str], user: str, shown: Mapping[int, str] | None = None
) -> None:
    """Set the labels of proposed flows, given by position. An empty one takes a label back.

    `shown` has the labels that the user saw. A flow that someone else has labelled since then keeps that label. The
    rest are saved, and then a `StaleError` says which were not.
    """
    take_lock(f"labelling {labelling.id}")
    query = sa.select(Proposal).filter_by(labelling_id=labelling.id).execution_options(populate_existing=True)
    proposals = {proposal.position: proposal for proposal in db.session.scalars(query)}
    if unknown := labels.keys() - proposals.keys():
        raise InputError(f"Flow {min(unknown)} was not proposed, so it cannot be labelled here.")
    checked = {position: checked_label(label) for position, label in labels.items()}
    changes = {position: label for position, label in checked.items() if label != proposals[position].label}
    stale = [position for position in changes if shown and shown[position] != (proposals[position].label or "")]
    for position in changes.keys() - stale:
        proposals[position].label = changes[position]
    if saved := len(changes) - len(stale):
        site.audit(user, "labelled flows", f"{saved:,} of {labelling.name}")
    db.session.commit()
    if stale:
        rows = read_rows(files.path_of(labelling.file), stale)[ROW].to_pylist()
        theirs = [f"row {row} as {proposals[at].label or 'unsure'}" for row, at in zip(rows, stale, strict=True)]
        more = f" and {len(stale) - MOST_NAMED} more" * (len(stale) > MOST_NAMED)
        raise StaleError(
            f"Someone else labelled {', '.join(theirs[:MOST_NAMED])}{more} after you opened this page. Your other "
            "labels are saved. Save again to replace theirs."
        )


def form_fields(label: str | None) -> tuple[str, str]:
    """A label as the page shows it: benign, attack or neither, and an attack's class."""
    if not label or group_of(label) == BENIGN:
        return BENIGN if label else "", ""
    return "attack", "" if label == "attack" else label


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


def labels_csv(labelling: Labelling) -> bytes:
    """The labelled flows, as `flowglass adapt learn` takes them with --labels."""
    flows = labelled_flows(labelling)
    with TemporaryDirectory() as folder:
        write_table([label_sheet(flows.filter(is_labelled(flows)))], file := Path(folder, "labels.csv"))
        return file.read_bytes()


def refusal(model: StoredModel, labelling: Labelling) -> str | None:
    """Why a model cannot learn from a labelling, or None if it can."""
    # This loads Numba, which most pages never need.
    from ml.flows.host_context import CONTEXT

    if model == labelling.model:
        return None
    schema = pq.read_schema(files.path_of(labelling.file))
    if (CONTEXT.keys() & {feature["column"] for feature in model.manifest["features"]}) - set(schema.names):
        return f"{model.name} reads host context, and these flows were sampled without it."
    return models.refusal(model, schema)


def start_next_round(labelling: Labelling, options: ProposeOptions, user: str, model: StoredModel | None = None) -> Job:
    return _start("Propose more flows to label from", labelling, model, user, step="propose", options=dict(options))


def start_label_training(
    labelling: Labelling, options: LearnOptions, user: str, model: StoredModel | None = None
) -> Job:
    """Make a new model from all the labels and from `model`, by default the one that the flows were proposed for."""
    # A running job has already read the labels, so a request after they changed must not count as a duplicate.
    labels = db.session.scalars(sa.select(Proposal.label).filter_by(labelling_id=labelling.id).order_by("position"))
    request = {"step": "teach", "options": dict(options), "checksum": zlib.crc32(repr(labels.all()).encode())}
    return _start("Learn from the labels of", labelling, model, user, **request)


def delete_labelling(labelling: Labelling, user: str) -> None:
    site.audit(user, "deleted labels", labelling.name)
    db.session.delete(labelling)
    db.session.commit()
    files.remove(labelling.file)


def _start(title: str, labelling: Labelling, model: StoredModel | None, user: str, **request: Any) -> Job:
    if not (model := model or labelling.model):
        raise InputError("The labels are kept, but the model that they were made for has been deleted; choose another.")
    if reason := refusal(model, labelling):
        raise InputError(reason)
    request["labelling"] = labelling.id
    return queue.submit("adapt", f"{title} {labelling.name}", user, model=model, request=request)
