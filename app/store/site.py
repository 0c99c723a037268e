"""Site-wide choices, the site's sensors, and the audit log of who changed what."""

from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from app.store.database import db, upsert
from app.store.tables import AuditEntry, Preference, Sensor, StoredModel

if TYPE_CHECKING:
    from ml.detection.settings import BehaviourSettings


def preference(name: str, default: Any = None) -> Any:
    row = db.session.get(Preference, name, populate_existing=True)
    return default if row is None else row.value


def set_preference(name: str, value: Any) -> None:
    upsert(Preference, name=name, value=value)


def active_model() -> StoredModel | None:
    """The model that scores new captures and logs, and that forms offer first."""
    chosen = preference("active model")
    return db.session.get(StoredModel, chosen) if chosen else None


def behaviour_settings() -> "BehaviourSettings":
    # The detectors bring Numba, which most commands never need.
    from ml.detection.settings import BehaviourSettings

    return BehaviourSettings.model_validate(preference("behaviours") or {})


def audit(user: str, action: str, subject: str) -> None:
    db.session.add(AuditEntry(user=user, action=action, subject=subject))


def all_sensors() -> list[Sensor]:
    return list(db.session.scalars(sa.select(Sensor).filter_by(removed=False).order_by(Sensor.name)))
