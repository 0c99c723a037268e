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
from app.store.tables.tokens import SENSOR, Token
from ml.errors import InputError

PREFIX = "flowglass_"
"""Lets a secret scanner know one."""
USE_IS_NOTED_EVERY = timedelta(minutes=1)


class TokenOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: str = Field(min_length=1, max_length=100, title="Name", description="What will use it.")
    role: Literal["viewer", "sensor", "analyst", "admin"] = Field(
        "viewer", title="Role", description="No higher than its owner's. A sensor's token can only push flows."
    )
    days: int | None = Field(None, ge=1, le=3650, title="Days", description="How long it works. Empty means for good.")


def issue(options: TokenOptions, owner: User) -> tuple[Token, str]:
    """A new token, and its secret, which cannot be had again."""
    if not owner.may("analyst" if options.role == SENSOR else options.role):
        raise InputError(f"A user with the {owner.role} role cannot have a token with the {options.role} role.")
    secret = PREFIX + secrets.token_urlsafe(32)
    expires = now() + timedelta(days=options.days) if options.days else None
    token = Token(user=owner, name=options.name, role=options.role, digest=digest_of(secret), expires=expires)
    db.session.add(token)
    audit(owner.name, f"made a token with the {token.role} role", token.name)
    db.session.commit()
    return token, secret


def find(secret: str) -> Token | None:
    """The working token with this secret."""
    token = db.session.scalar(sa.select(Token).filter_by(digest=digest_of(secret)))
    if token is None or token.state != "active":
        return None
    if not token.last_used or now() - token.last_used > USE_IS_NOTED_EVERY:
        changed(sa.update(Token).filter_by(id=token.id).values(last_used=now()))
        db.session.commit()
    return token


def tokens_of(owner: str | None) -> sa.Select[Token]:
    """One user's tokens, or everyone's."""
    query = sa.select(Token).order_by(Token.id.desc())
    return query.where(Token.user.has(name=owner)) if owner else query


def revoke(token: Token, user: str) -> None:
    _revoke(token, user)
    db.session.commit()


def revoke_all(owner: User, actor: str) -> None:
    """In the current transaction, end the tokens that someone who had the account may have made.

    A sensor's token stays: it can read nothing, and ending it would leave a network unwatched.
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
