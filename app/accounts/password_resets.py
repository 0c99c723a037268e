"""One-time links with which a user chooses a new password, so that no admin need know it."""

import secrets
from datetime import timedelta

import sqlalchemy as sa

from app.accounts import tokens, users
from app.store.database import changed, db, now
from app.store.site import audit
from app.store.tables import User
from ml.errors import InputError

HOURS = 24
SPENT = "This link is used, replaced or expired. If you set a password with it, sign in; if not, ask for a new one."


def issue_reset(user: User, actor: str, token: str | None = None) -> str:
    """The path of a new link. It replaces any earlier one, and the old password works until it is used."""
    users.lock(user)
    users.require_password(user)
    if not user.enabled:
        raise InputError(f"{user.name} is disabled; enable them first.")
    token = token or secrets.token_urlsafe(32)
    user.reset_digest, user.reset_until = tokens.digest_of(token), now() + timedelta(hours=HOURS)
    audit(actor, "made a link to reset a password", user.name)
    db.session.commit()
    return f"/reset/{token}"


def holder_of(token: str) -> User | None:
    return db.session.scalar(sa.select(User).where(_held_by(token)))


def redeem(user: User, token: str, password: str) -> None:
    if not changed(sa.update(User).where(User.id == user.id, _held_by(token)).values(reset_digest=None)):
        raise InputError(SPENT)
    users.set_password(user, password, user.name)
    db.session.commit()


def _held_by(token: str) -> sa.ColumnElement[bool]:
    return sa.and_(User.reset_digest == tokens.digest_of(token), User.reset_until > now(), User.enabled)
