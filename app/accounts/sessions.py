"""Beginning and ending a browser's session. The cookie only names a row, so a copy of it dies with that row."""

import base64
import hmac
import secrets
from datetime import timedelta

import sqlalchemy as sa
from flask import request, session
from flask_login import current_user, login_user

from app.accounts.settings import sign_in_settings
from app.accounts.users import SignedInUser
from app.store.database import db, now
from app.store.site import audit
from app.store.tables.accounts import User, UserSession


def begin(user: User, action: str) -> None:
    visitor = SignedInUser(user, secrets.token_urlsafe(32))
    user.signed_in = now()
    ends = now() + timedelta(hours=sign_in_settings().session_hours)
    db.session.add(UserSession(digest=visitor.session_digest, user_id=user.id, ends=ends))
    db.session.execute(sa.delete(UserSession).where(UserSession.user_id == user.id, UserSession.ends < now()))
    audit(user.name, action, client_description())
    db.session.commit()
    session.clear()
    login_user(visitor)


def end() -> None:
    db.session.execute(sa.delete(UserSession).filter_by(digest=current_user.session_digest))
    audit(current_user.user.name, "signed out", client_description())
    db.session.commit()
    session.clear()


def derived_secret(seed: str) -> str:
    """A secret that only this session can work out from the seed, so that a reloaded page can show it again."""
    digest = hmac.digest(current_user.secret.encode(), f"secret {seed}".encode(), "sha256")
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def client_description() -> str:
    return f"from {request.remote_addr or 'a local socket'}"
