"""Users, their sessions and single sign-on identities, and recent failures to sign in."""

from datetime import datetime
from typing import Literal, get_args

from sqlalchemy.orm import Mapped, mapped_column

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
