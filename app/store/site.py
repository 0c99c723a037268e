"""Site-wide choices, and the audit log of who changed what."""

from typing import Any

from app.store.database import db, upsert
from app.store.tables import AuditEntry, Preference, StoredModel
from ml.detection.settings import BehaviourSettings


def preference(name: str, default: Any = None) -> Any:
    row = db.session.get(Preference, name, populate_existing=True)
    return default if row is None else row.value


def prefer(name: str, value: Any) -> None:
    upsert(Preference, name=name, value=value)


def active_model() -> StoredModel | None:
    """The model that scores new captures and logs, and that forms offer first."""
    chosen = preference("active model")
    return db.session.get(StoredModel, chosen) if chosen else None


def behaviour_settings() -> BehaviourSettings:
    return BehaviourSettings.model_validate(preference("behaviours") or {})


def audit(user: str, action: str, subject: str) -> None:
    db.session.add(AuditEntry(user=user, action=action, subject=subject))
