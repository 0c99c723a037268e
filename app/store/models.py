"""Stored model files."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import sqlalchemy as sa

from app.store import files, site
from app.store.database import db, take_lock
from app.store.tables import Run, Segment, StoredModel
from app.store.tables.models import Derivation
from ml.errors import InputError
from ml.flows.dialects import columns_of
from ml.flows.dialects.habit_features import HABITS, require_habit_inputs
from ml.flows.model_inputs import model_inputs
from ml.flows.table import CORE, IDENTITY

if TYPE_CHECKING:
    from ml.models.manifest import ModelManifest, TrainingReport
    from ml.models.model import TrainedModel

LOCK = "models"
"""Held while a model is added, renamed, deleted or put to use."""


def add_model(
    name: str, file: Path, manifest: "ModelManifest", report: "TrainingReport", *, trained: bool = True
) -> StoredModel:
    """Keep a model file under a name of its own. The first real model that is `trained` here becomes the active one."""
    binary, multiclass = report.evaluation.binary.metrics, report.evaluation.multiclass.metrics
    kept = files.keep(file, "models")
    take_lock(LOCK)
    is_repeated = model_named(name) is not None
    stored = StoredModel(
        name=name,
        file=kept,
        manifest=manifest.model_dump(mode="json"),
        report=report.model_dump(mode="json"),
        metrics={
            "recall": binary.get("recall"),
            "false_positive_rate": binary.get("false_positive_rate"),
            "accuracy": multiclass.get("accuracy") if len(manifest.classes) > 1 else None,
        },
        synthetic=manifest.synthetic,
    )
    db.session.add(stored)
    db.session.flush()
    if is_repeated:
        stored.name = f"{name} (#{stored.id})"
    active = site.active_model()
    if trained and (active is None or (active.synthetic and not stored.synthetic)):
        make_active(stored)
    return stored


def model_named(name: str) -> StoredModel | None:
    return db.session.scalar(sa.select(StoredModel).filter_by(name=name).limit(1))


def make_active(stored: StoredModel) -> None:
    """Call it under `LOCK`."""
    refuse_automatic(stored)
    earlier = [model.id for model in active_history() if model != stored]
    site.set_preference("earlier active models", earlier)
    site.set_preference("active model", stored.id)


def active_history() -> list[StoredModel]:
    """The active model, then those that were active before it and still exist, the latest first."""
    ids = [site.preference("active model"), *site.preference("earlier active models", [])]
    return [model for model_id in ids if model_id and (model := db.session.get(StoredModel, model_id))]


def imported_ids() -> set[int]:
    return set(db.session.scalars(sa.select(Derivation.model_id).filter_by(step="import")))


def derivation_of(stored: StoredModel) -> Derivation | None:
    return db.session.get(Derivation, stored.id)


def lineage(stored: StoredModel, *steps: str) -> list[StoredModel]:
    """A model, then its ancestors, as far back as they exist. Naming `steps` follows only those."""
    line = [stored]
    while (made := derivation_of(line[-1])) and made.parent and (made.step in steps or not steps):
        line.append(made.parent)
    return line


def held_out(stored: StoredModel) -> Run | None:
    """The flows that a model's training held out, if it was trained here."""
    return db.session.scalar(sa.select(Run).filter_by(model_id=stored.id, kind="test"))


def all_models(including: StoredModel | None = None) -> Sequence[StoredModel]:
    """The newest first, without the baselines that sensors have learnt by themselves."""
    listed = ~StoredModel.automatic | (StoredModel.id == (including.id if including else 0))
    return db.session.scalars(sa.select(StoredModel).where(listed).order_by(StoredModel.id.desc())).all()


def refuse_automatic(stored: StoredModel) -> None:
    if stored.automatic:
        raise InputError(
            f"{stored.name} is managed by the sensor that learnt it. To choose it yourself, download it and add that "
            "file on Models."
        )


def loaded(stored: StoredModel) -> "TrainedModel":
    return _load(files.path_of(stored.file))


def refusal(stored: StoredModel, schema: pa.Schema | None) -> str | None:
    """Why a model cannot score flows of this schema, or None if it can. No schema means flows metered from packets."""
    # These load Numba, which most jobs never need.
    from ml.flows.host_context import CONTEXT
    from ml.preparation.context_features import require_hosts

    if schema is None:
        metered = IDENTITY | CORE | columns_of("flowglass") | columns_of("cicids2017")
        schema = pa.schema([(column.name, column.type) for column in metered.values()])
    columns = [feature["column"] for feature in stored.manifest["features"]]
    try:
        model_inputs(schema.empty_table(), [column for column in columns if column not in HABITS | CONTEXT])
        if CONTEXT.keys() & set(columns):
            require_hosts(schema.names)
        if HABITS.keys() & set(columns):
            require_habit_inputs(schema.names)
    except InputError as error:
        return str(error)
    return None


def delete_model(stored: StoredModel) -> None:
    """Delete a model and its evaluations. The incidents that it raised stay."""
    evaluations = sa.and_(Run.model_id == stored.id, Run.kind.in_(("test", "evaluation")))
    segments = db.session.scalars(sa.select(Segment.file).join(Run).where(evaluations)).all()
    db.session.execute(sa.delete(Run).where(evaluations))
    db.session.delete(stored)
    db.session.commit()
    files.remove(stored.file, *segments)


@lru_cache(maxsize=4)
def _load(path: Path) -> "TrainedModel":
    from ml.models.archive import load_model

    return load_model(path)
