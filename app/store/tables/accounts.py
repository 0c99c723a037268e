"""Users, their sessions, single sign-on identities and API tokens, and recent failures to sign in."""

from datetime import datetime
from typing import Literal, get_args

from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import Table, now
from app.store.tables.base import Record, link

Role = Literal["viewer", "analyst", "admin"]
ROLES: tuple[str, ...] = get_args(Role)


class User(Record):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str]
    """Empty for a user who signs in through the identity provider."""
    role: Mapped[str]
    enabled: Mapped[bool] = mapped_column(default=True)
    time_zone: Mapped[str] = mapped_column(default="UTC", server_default="UTC")
    theme: Mapped[str] = mapped_column(default="auto", server_default="auto")
    """light, dark, or auto to follow the browser."""
    signed_in: Mapped[datetime | None]
    reset_digest: Mapped[str | None]
    """The digest of the password reset link, which is valid until `reset_until`."""
    reset_until: Mapped[datetime | None]

    def may(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class UserSession(Table):
    """One browser that is signed in."""

    __tablename__ = "user_sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[int] = link("users", "CASCADE")
    ends: Mapped[datetime]


class Identity(Table):
    """Who a user is to an identity provider."""

    __tablename__ = "identities"

    issuer: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[int] = link("users", "CASCADE")


class SignInFailure(Table):
    __tablename__ = "sign_in_failures"

    id: Mapped[int] = mapped_column(primary_key=True)
    created: Mapped[datetime] = mapped_column(default=now, index=True)
    name_digest: Mapped[str]
    """A keyed hash of the name, since people type passwords into the name field."""
    origin: Mapped[str]
    """An address, an IPv6 network, or a browser that the user has signed in with before."""


SENSOR = "sensor"
"""The role of a token that may do nothing but a remote sensor's work."""
SENSOR_OWNER = "analyst"
"""The least role that the owner of such a token needs."""
DEMOTED = "owner demoted"


class Token(Record):
    __tablename__ = "tokens"

    user_id: Mapped[int] = link("users", "CASCADE")
    user: Mapped[User] = relationship(lazy="joined")
    name: Mapped[str]
    role: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    """SHA-256 of the secret, which is stored nowhere."""
    expires: Mapped[datetime | None]
    revoked: Mapped[datetime | None]
    last_used: Mapped[datetime | None]

    @property
    def state(self) -> str:
        if self.revoked:
            return "revoked"
        if self.expires and self.expires <= now():
            return "expired"
        if not self.user.enabled:
            return "owner disabled"
        return DEMOTED if self.role == SENSOR and not self.user.may(SENSOR_OWNER) else "active"

    @property
    def acting_as(self) -> str:
        """Its role, or its owner's if that has been lowered below it."""
        return self.role if self.role == SENSOR or self.user.may(self.role) else self.user.role

    def may(self, role: str, *, for_sensors: bool = False) -> bool:
        """A token never outranks its owner, whose role may have been lowered since."""
        enough = for_sensors if self.role == SENSOR else ROLES.index(self.role) >= ROLES.index(role)
        return enough and self.user.may(role)
