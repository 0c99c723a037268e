"""Putting one model in the place of another, and taking that back. Stored flows and incidents are not touched."""

from collections.abc import Sequence

import sqlalchemy as sa

from app.store import site
from app.store.database import db, take_lock
from app.store.models import LOCK, derivation_of, lineage, make_active, refusal
from app.store.tables import Sensor, StoredModel
from app.store.tables.models import Promotion
from app.web.concurrent_edits import StaleError
from ml.errors import InputError

LISTED = 20


def sensors_using(model: StoredModel) -> Sequence[Sensor]:
    return db.session.scalars(sa.select(Sensor).filter_by(model_id=model.id).order_by(Sensor.id)).all()


def is_in_use(model: StoredModel) -> bool:
    return model == site.active_model() or bool(sensors_using(model))


def replaced_by(model: StoredModel) -> StoredModel | None:
    """The model that promoting this one would replace: its nearest ancestor in use, or else the active model."""
    made = derivation_of(model)
    # A candidate has been compared with its parent alone, and a model that is in use has had its promotion.
    fallback = None if is_in_use(model) else site.active_model()
    rivals = [made.parent] if made and made.step == "candidate" else [*lineage(model)[1:], fallback]
    return next((rival for rival in rivals if rival and rival != model and is_in_use(rival)), None)


def promote(model: StoredModel, user: str, replaces: int | None = None) -> Promotion:
    """`replaces` is the id of the model that the user was told it would replace."""
    take_lock(LOCK)
    if replaces and (previous := replaced_by(model)) and previous.id != replaces:
        raise StaleError(
            f"The models in use changed after you opened this page, and {model.name} would now replace "
            f"{previous.name}, so nothing was changed."
        )
    promotion = add_promotion(model, user)
    db.session.commit()
    return promotion


def add_promotion(model: StoredModel, user: str) -> Promotion:
    """Promote within the current transaction."""
    take_lock(LOCK)
    previous = replaced_by(model)
    if previous is None and is_in_use(model):
        raise InputError(f"{model.name} is in use already.")
    if previous is None:
        raise InputError(
            f"The model that {model.name} would replace is no longer in use; make it active from its own page instead."
        )
    metering = [sensor for sensor in sensors_using(previous) if sensor.interface]
    if metering and not refusal(previous, None) and (reason := refusal(model, None)):
        raise InputError(f"The sensor {metering[0].name} could not use this model. {reason}")
    promotion = Promotion(
        user=user, model_id=model.id, model_name=model.name, previous_id=previous.id, previous_name=previous.name
    )
    db.session.add(promotion)
    _switch(previous, model, "promoted a model", user)
    return promotion


def roll_back(promotion: Promotion, user: str) -> None:
    take_lock(LOCK)
    db.session.refresh(promotion)
    if reason := rollback_refusal(promotion):
        raise InputError(reason)
    add_rollback(promotion, user)
    db.session.commit()


def add_rollback(promotion: Promotion, user: str) -> None:
    promotion.rolled_back_by = user
    model, previous = (db.session.get_one(StoredModel, each) for each in (promotion.model_id, promotion.previous_id))
    _switch(model, previous, "rolled back a model", user)


def active_promotions(*conditions: sa.ColumnElement[bool]) -> Sequence[Promotion]:
    """Promotions that have not been rolled back and whose two models exist, the latest first."""
    whole = Promotion.rolled_back_by.is_(None) & Promotion.model_id.is_not(None) & Promotion.previous_id.is_not(None)
    return db.session.scalars(sa.select(Promotion).where(whole, *conditions).order_by(Promotion.id.desc())).all()


def rollback_refusal(promotion: Promotion) -> str | None:
    """Why a promotion cannot be rolled back, or None if it can."""
    if promotion.rolled_back_by:
        return f"{promotion.rolled_back_by} has rolled this back already."
    if not (promotion.model_id and promotion.previous_id):
        return "One of the two models has been deleted; make another model active instead."
    if not is_in_use(db.session.get_one(StoredModel, promotion.model_id)):
        return f"{promotion.model_name} is no longer in use; roll back what replaced it first."
    return None


def promotions() -> Sequence[Promotion]:
    return db.session.scalars(sa.select(Promotion).order_by(Promotion.id.desc()).limit(LISTED)).all()


def _switch(outgoing: StoredModel, incoming: StoredModel, action: str, user: str) -> None:
    places = []
    if outgoing == site.active_model() and not incoming.automatic:
        make_active(incoming)
        places.append("as the active model")
    for sensor in sensors_using(outgoing):
        sensor.model = incoming
        places.append(f"on the sensor {sensor.name}")
    site.audit(user, action, f"{incoming.name} in place of {outgoing.name}, {' and '.join(places)}")
