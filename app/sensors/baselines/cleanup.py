"""Deletes the sensors' baselines that nothing needs any more."""

from datetime import timedelta

import sqlalchemy as sa

from app.jobs.queue import ACTIVE
from app.store import models
from app.store.database import db, now, take_lock
from app.store.tables import Job, Run, Segment, Sensor, StoredModel
from app.store.tables.models import Labelling, Promotion
from app.store.tables.sensors import BaselineLearning, SensorBaseline

KEPT_FOR_ROLLBACK = 2
"""Of each sensor: the latest, and the one before it."""
GRACE = timedelta(days=1)
"""A sensor may hold flows that a baseline has scored, and that it has not stored yet."""


def delete_unused_baselines() -> None:
    while db.session.scalar(_unused()):
        take_lock(models.LOCK)
        if model := db.session.scalar(_unused()):
            models.delete_model(model)
    db.session.commit()


def _unused() -> sa.Select[StoredModel]:
    own, later = SensorBaseline, sa.orm.aliased(SensorBaseline)
    successors = sa.select(sa.func.count()).where(later.sensor_id == own.sensor_id, later.model_id > own.model_id)
    successors = successors.where(later.adopted.is_not(None), ~later.withdrawn)
    retired = (own.adopted < now() - GRACE) & (own.withdrawn | (successors.scalar_subquery() >= KEPT_FOR_ROLLBACK))
    needs = (
        sa.exists().where(Sensor.model_id == own.model_id),
        sa.exists().where(BaselineLearning.candidate_id == own.model_id),
        sa.exists().where(Run.model_id == own.model_id, Segment.run_id == Run.id),
        sa.exists().where(Promotion.previous_id == own.model_id, Promotion.rolled_back_by.is_(None)),
        sa.exists().where(Labelling.model_id == own.model_id),
        sa.exists().where(Job.model_id == own.model_id, ACTIVE),
    )
    return sa.select(StoredModel).join(own).where(own.adopted.is_(None) | retired, ~sa.or_(*needs)).limit(1)
