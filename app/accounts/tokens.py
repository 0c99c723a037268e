"""Tokens, with which a program acts for a user."""

import hashlib
import secrets
from datetime import timedelta
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from app.store.database import changed, db, now
from app.store.site import audit
from app.store.tables import User
from app.store.tables.accounts import SENSOR, SENSOR_OWNER, Token
from ml.errors import InputError

PREFIX = "flowglass_"
"""A fixed prefix lets secret scanners recognise a token."""
USE_IS_NOTED_EVERY = timedelta(minutes=1)
DEFAULT_DAYS = 365
WARNING_TIME = timedelta(days=14)


class TokenOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: str = Field(min_length=1, max_length=100, title="Name", description="What will use it.")
    role: Literal["viewer", "sensor", "analyst", "admin"] = Field(
        "viewer", title="Role", description="No higher than its owner's. A sensor's token can only push flows."
    )
    days: int | None = Field(None, ge=1, le=3650, title="Days", description="How long it works.")
    never_expires: bool = False

    @property
    def lifetime(self) -> timedelta | None:
        """A sensor's token does not expire by default: it reads no traffic, and expiry would stop the monitoring."""
        if self.never_expires or (self.role == SENSOR and not self.days):
            return None
        return timedelta(days=self.days or DEFAULT_DAYS)


def issue(options: TokenOptions, owner: User, secret: str | None = None) -> tuple[Token, str]:
    """A new token, and its secret, which is stored nowhere."""
    if not owner.may(SENSOR_OWNER if options.role == SENSOR else options.role):
        raise InputError(f"A user with the {owner.role} role cannot have a token with the {options.role} role.")
    secret = PREFIX + (secret or secrets.token_urlsafe(32))
    expires = now() + options.lifetime if options.lifetime else None
    token = Token(user=owner, name=options.name, role=options.role, digest=digest_of(secret), expires=expires)
    db.session.add(token)
    audit(owner.name, f"made a token with the {token.role} role", token.name)
    db.session.commit()
    return token, secret


def find(secret: str) -> Token | None:
    """The token with this secret, whether or not it still works."""
    return db.session.scalar(sa.select(Token).filter_by(digest=digest_of(secret)))


def note_use(token: Token) -> None:
    if not token.last_used or now() - token.last_used > USE_IS_NOTED_EVERY:
        changed(sa.update(Token).filter_by(id=token.id).values(last_used=now()))
        db.session.commit()


def tokens_of(owner: str | None) -> sa.Select[Token]:
    """One user's tokens, or everyone's."""
    query = sa.select(Token).order_by(Token.id.desc())
    return query.where(Token.user.has(name=owner)) if owner else query


def working(owner: User | None = None) -> list[Token]:
    return [token for token in db.session.scalars(tokens_of(owner.name if owner else None)) if token.state == "active"]


def expiry_warnings() -> list[str]:
    """A sentence for each token that a program still uses and that is about to expire."""
    return [
        f"The token {token.name} of {token.user.name} is in use, and expires on {token.expires:%Y-%m-%d} (UTC). "
        "Give its program a new one, and revoke it."
        for token in working()
        if token.expires and token.last_used and now() - token.last_used < WARNING_TIME
        # A short-lived token gets no warning while it is still new.
        if token.expires - now() < min(WARNING_TIME, (token.expires - token.created) / 4)
    ]


def revoke(token: Token, user: str) -> None:
    _revoke(token, user)
    db.session.commit()


def revoke_all(owner: User, actor: str) -> None:
    """In the current transaction, end the tokens that someone who had the account may have made.

    A sensor's token stays: it can read no traffic, and ending it would leave a network unwatched.
    """
    for token in db.session.scalars(tokens_of(owner.name).where(Token.role != SENSOR)).all():
        _revoke(token, actor)


def _revoke(token: Token, actor: str) -> None:
    if not token.revoked:
        token.revoked = now()
        audit(actor, f"revoked a token of {token.user.name}", token.name)


def digest_of(secret: str) -> str:
    # A secret has 256 random bits, so it needs no slow or salted hash.
    return hashlib.sha256(secret.encode()).hexdigest()
