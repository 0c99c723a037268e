"""Deleting a model, and what takes its place."""

import sqlalchemy as sa

from app.jobs import queue
from app.models.promotion import active_promotions, add_rollback, is_in_use, sensors_using
from app.store import models as store
from app.store import site
from app.store.database import db, take_lock
from app.store.tables import Job, StoredModel
from app.store.tables.models import Labelling, Promotion, Proposal
from app.web.concurrent_edits import StaleError
from app.web.formatting import count
from ml.errors import InputError


def active_after(model: StoredModel) -> StoredModel | None:
    """The model that would be active once this one is deleted. It is never an import that was not active before."""
    if model != (active := site.active_model()):
        return active
    imported = store.imported_ids()
    # An adapted model that nobody promoted may have been rejected, so those come last.
    rest = sorted(store.all_models(), key=lambda each: bool(each.manifest.get("adapted")))
    own = [each for each in (*store.lineage(model), *rest) if each.id not in imported and not each.automatic]
    # A model of the demo's traffic says nothing about real traffic.
    others = (each for each in (*store.active_history(), *own) if each != model and each.synthetic <= model.synthetic)
    before = _predecessor(model)
    return before if before and not before.automatic else next(others, None)


def consequences(model: StoredModel) -> str:
    """What deleting a model would do, for the question that is asked first."""
    said, before = [], _predecessor(model)
    if model == site.active_model():
        successor = active_after(model)
        said.append(f"{successor.name} becomes the active model." if successor else "No model will be active.")
    for sensor in sensors_using(model):
        outcome = f"goes back to {before.name}" if before else "is left with no model"
        said.append(f"The sensor {sensor.name} {'needs another model first' if sensor.wanted else outcome}.")
    for later in active_promotions(Promotion.previous_id == model.id):
        outcome = f"will roll back to {before.name} instead" if before else "can no longer be rolled back"
        said.append(f"{later.model_name} {outcome}.")
    labels = sa.select(sa.func.count(Proposal.label)).join(Labelling).where(Labelling.model_id == model.id)
    if number := db.session.scalar(labels):
        said.append(f"Learning keeps the {count(number, 'label')} made for it, to download or teach to another model.")
    return " ".join([*said, "Its incidents stay, but their flows can no longer be explained."])


def delete(model: StoredModel, user: str, successor_id: int | None = None) -> None:
    """`successor_id` is of the model that the user was told would be active afterwards, or 0 for none."""
    take_lock(store.LOCK)
    if sensor := next((sensor for sensor in sensors_using(model) if sensor.wanted), None):
        remedy = "roll it back on Sensors" if model.automatic else "give it another one"
        raise InputError(f"The sensor {sensor.name} uses this model; {remedy} first.")
    was_active, successor = model == site.active_model(), active_after(model)
    if was_active and successor_id not in (None, successor.id if successor else 0):
        raise StaleError(
            f"The models in use changed after you opened this page, so nothing was deleted. {consequences(model)}"
        )
    for own in active_promotions(Promotion.model_id == model.id)[:1]:
        for later in active_promotions(Promotion.previous_id == model.id, Promotion.model_id != own.previous_id):
            later.previous_id, later.previous_name = own.previous_id, own.previous_name
        if is_in_use(model):
            add_rollback(own, user)
    if successor and successor != site.active_model():
        store.make_active(successor)
        site.audit(user, "made a model active", f"{successor.name}, by deleting {model.name}")
    site.audit(user, "deleted a model", model.name)
    jobs = db.session.scalars(sa.select(Job.id).where(Job.model_id == model.id, queue.ACTIVE)).all()
    # Cancelling commits, which would release the lock while the model could still be put to use.
    store.delete_model(model)
    queue.cancel(Job.id.in_(jobs))


def _predecessor(model: StoredModel) -> StoredModel | None:
    """The model that rolling this one back would bring back."""
    promotions = active_promotions(Promotion.model_id == model.id)
    return db.session.get(StoredModel, promotions[0].previous_id) if promotions else None
