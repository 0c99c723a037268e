"""Limits on guessing passwords. Failures are counted in SQL, so the limits hold across web processes.

A browser that a user has signed in with has a count of its own, so strangers cannot lock that user out.
"""

import math
import secrets
import threading
from datetime import timedelta
from ipaddress import IPv6Network

import sqlalchemy as sa
from flask import Response, after_this_request, current_app, request
from itsdangerous import BadData, URLSafeTimedSerializer
from werkzeug.exceptions import TooManyRequests

from app.accounts import users
from app.accounts.sessions import client_description
from app.store.database import db, now, settings
from app.store.networks import address_of
from app.store.site import audit
from app.store.tables.accounts import SignInFailure, User

WINDOW = timedelta(minutes=15)
MOST_FOR_NAME_AT_ORIGIN = 5
MOST_FOR_NAME = 20
MOST_AT_ORIGIN = 30
KNOWN_FOR = timedelta(days=365)
UNKNOWN = "(unknown name)"
_BROWSER = "browser "
# One check at a time in a process, so that guesses sent at once are counted like guesses sent in turn.
_checking = threading.Lock()


def authenticate(name: str, password: str) -> User | None:
    """The enabled user with this name and password. Past a limit, raises TooManyRequests without checking them."""
    user, digest = users.named(name), users.name_digest(name)
    origin = _known_browser(user) or _network()
    with _checking:
        if seconds := _seconds_to_wait(digest, origin):
            minutes = math.ceil(seconds / 60)
            raise TooManyRequests(f"Too many failed attempts. Try again in {minutes} min.", retry_after=seconds)
        if users.password_matches(user, password):
            db.session.execute(sa.delete(SignInFailure).filter_by(name_digest=digest, origin=origin))
            db.session.commit()
            return user
        db.session.execute(sa.delete(SignInFailure).where(SignInFailure.created < now() - WINDOW))
        db.session.add(SignInFailure(name_digest=digest, origin=origin))
        # A name that no user has may be a password typed into the wrong field.
        shown = user.name if user else UNKNOWN
        audit(shown, "failed to sign in", client_description())
        if _seconds_to_wait(digest, origin):
            audit(shown, "reached the limit on failed sign-ins", client_description())
        db.session.commit()
    return None


def remember_browser(user: User) -> None:
    """Mark this browser as the user's, until their password changes."""
    mark = _signer(user).dumps(secrets.token_hex(8))

    @after_this_request
    def set_mark(response: Response) -> Response:
        response.set_cookie(_cookie(user), mark, KNOWN_FOR, secure=settings().https, httponly=True, samesite="Strict")
        return response


def _seconds_to_wait(digest: str, origin: str) -> int:
    this_name, here = SignInFailure.name_digest == digest, SignInFailure.origin == origin
    limits: list[tuple[sa.ColumnElement[bool], int]] = [(this_name & here, MOST_FOR_NAME_AT_ORIGIN)]
    if not origin.startswith(_BROWSER):
        limits += [(this_name, MOST_FOR_NAME), (here, MOST_AT_ORIGIN)]
    newest_first = sa.select(SignInFailure.created).order_by(SignInFailure.created.desc()).limit(1)
    filled = (db.session.scalar(newest_first.where(counted).offset(most - 1)) for counted, most in limits)
    return max([0, *(math.ceil((moment + WINDOW - now()).total_seconds()) for moment in filled if moment)])


def _network() -> str:
    address = address_of(request.remote_addr or "")
    # One IPv6 subscriber holds a whole /64.
    return str(IPv6Network((int(address), 64), strict=False) if address and address.version == 6 else address)


def _known_browser(user: User | None) -> str | None:
    if user is None:
        return None
    try:
        return _BROWSER + _signer(user).loads(request.cookies.get(_cookie(user), ""), int(KNOWN_FOR.total_seconds()))
    except BadData:
        return None


def _cookie(user: User) -> str:
    return f"flowglass-browser-{user.id}"


def _signer(user: User) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(current_app.config["SECRET_KEY"], salt=f"browser {user.id} {user.password_hash}")
