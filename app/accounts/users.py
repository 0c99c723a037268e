"""Users, their passwords, and the link that makes the first admin."""

import hashlib
import hmac
from dataclasses import dataclass
from functools import cache
from typing import Literal
from zoneinfo import available_timezones

import sqlalchemy as sa
from flask_login import UserMixin
from pydantic import BaseModel, Field, SecretStr, field_validator
from werkzeug.security import check_password_hash, generate_password_hash

from app.accounts import tokens
from app.store.database import db, now, take_lock
from app.store.files import secret_key
from app.store.site import audit
from app.store.tables import ROLES, User
from app.store.tables.accounts import Role, SignInFailure, UserSession
from ml.errors import InputError

SHORTEST_PASSWORD = 10
LONGEST_NAME = 64


class NewUser(BaseModel):
    name: str = Field(min_length=1, max_length=LONGEST_NAME)
    password: SecretStr = Field(min_length=SHORTEST_PASSWORD)
    role: Role = "analyst"


class UserChange(BaseModel):
    """Omitted fields keep their values."""

    role: Role | None = None
    enabled: bool | None = None
    password: SecretStr | None = Field(default=None, min_length=SHORTEST_PASSWORD)


class DisplayOptions(BaseModel):
    time_zone: str = Field(default="UTC", description="An IANA name, such as Europe/Paris.")
    theme: Literal["auto", "light", "dark"] = "auto"

    @field_validator("time_zone")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in time_zones():
            raise ValueError("it must be an IANA name, such as Europe/Paris")
        return name


@dataclass
class SignedInUser(UserMixin):
    """A signed-in user, and the secret that names their session."""

    user: User
    secret: str = ""

    def get_id(self) -> str:
        return f"{self.user.id}:{self.secret}"

    @property
    def session_digest(self) -> str:
        # The id depends on the password, so a sign-in that races a password change gets an invalid session.
        return hashlib.sha256(f"{self.get_id()}:{self.user.password_hash}".encode()).hexdigest()

    @classmethod
    def load(cls, identity: str) -> "SignedInUser | None":
        user_id, _, secret = identity.partition(":")
        user = db.session.get(User, int(user_id))
        if user is None or not user.enabled:
            return None
        visitor = cls(user, secret)
        session = db.session.get(UserSession, visitor.session_digest)
        return visitor if session and session.ends > now() else None


@cache
def time_zones() -> list[str]:
    return sorted(available_timezones() - {"localtime", "Factory"})


def first_admin_path() -> str | None:
    """The address that makes the first admin. Every process derives the same one, and it works until a user exists."""
    if db.session.scalar(sa.select(User.id).limit(1)):
        return None
    return f"/welcome/{hmac.digest(secret_key().encode(), b'first admin', 'sha256').hex()[:40]}"


def everyone() -> sa.Select[User]:
    return sa.select(User).order_by(User.name)


def named(name: str) -> User | None:
    name = name.strip().casefold()
    return db.session.scalar(sa.select(User).filter_by(name=name)) if name.isprintable() else None


def name_digest(name: str) -> str:
    return hmac.digest(secret_key().encode(), f"name {name.strip().casefold()}".encode(), "sha256").hex()


def create_first_admin(options: NewUser) -> User:
    take_lock("users")
    if not first_admin_path():
        raise InputError("The first admin exists; sign in.")
    user = add_user(options.name, options.password.get_secret_value(), "admin")
    audit(user.name, "made the first admin", user.name)
    db.session.commit()
    return user


def create_user(options: NewUser, actor: str) -> User:
    if options.role != "admin" and first_admin_path():
        raise InputError("The first user must have the admin role.")
    user = add_user(options.name, options.password.get_secret_value(), options.role)
    audit(actor, f"added a user as {user.role}", user.name)
    db.session.commit()
    return user


def lock(user: User) -> None:
    """Read the user afresh, and keep others from changing any user until this transaction ends."""
    take_lock("users")
    db.session.refresh(user)


def change_user(user: User, change: UserChange, actor: str) -> None:
    # Two admins who demote each other at once must not both succeed.
    lock(user)
    was_admin = user.enabled and user.role == "admin"
    if change.password:
        set_password(user, change.password.get_secret_value(), actor)
        audit(actor, "set a password", user.name)
    if change.role not in (None, user.role):
        audit(actor, f"changed a role from {user.role} to {change.role}", user.name)
        user.role = str(change.role)
    if change.enabled not in (None, user.enabled):
        user.enabled = bool(change.enabled)
        end_sessions(user)
        audit(actor, "enabled a user" if user.enabled else "disabled a user", user.name)
    if was_admin and not db.session.scalar(sa.select(User.id).filter_by(role="admin", enabled=True).limit(1)):
        db.session.rollback()
        raise InputError(f"{user.name} is the only enabled admin; make another admin first.")
    db.session.commit()


def set_display(user: User, display: DisplayOptions) -> None:
    for name, value in display.model_dump(exclude_unset=True).items():
        setattr(user, name, value)
    db.session.commit()


def add_user(name: str, password: str | None, role: str) -> User:
    """Add a user to the transaction. One without a password can sign in only through the identity provider."""
    name = name.strip().casefold()
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise InputError(f"A user name must have from 1 to {LONGEST_NAME} printable characters.")
    if role not in ROLES:
        raise InputError(f"The role must be one of {', '.join(ROLES)}.")
    user = User(name=name, role=role, password_hash="" if password is None else _hashed(password))
    db.session.add(user)
    try:
        db.session.flush()
    except sa.exc.IntegrityError:
        db.session.rollback()
        # Not chained, because the database's message quotes the password's hash.
        raise InputError(f"The name {name} is taken.") from None
    return user


def set_password(user: User, password: str, actor: str) -> None:
    """In the current transaction, also end the sessions and tokens that the old password may have given."""
    require_password(user)
    user.password_hash = _hashed(password)
    end_sessions(user)
    tokens.revoke_all(user, actor)
    db.session.execute(sa.delete(SignInFailure).filter_by(name_digest=name_digest(user.name)))


def require_password(user: User) -> None:
    if not user.password_hash:
        raise InputError(f"{user.name} signs in through the identity provider, and has no password here.")


def password_matches(user: User | None, password: str) -> bool:
    if user and user.enabled and user.password_hash:
        return check_password_hash(user.password_hash, password)
    # Takes as long as a check, so that the delay does not tell which names exist.
    generate_password_hash(password)
    return False


def end_sessions(user: User) -> None:
    """Sign the user out everywhere, and void any link that would let them back in."""
    user.reset_digest = user.reset_until = None
    db.session.execute(sa.delete(UserSession).filter_by(user_id=user.id))


def _hashed(password: str) -> str:
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(f"A password needs at least {SHORTEST_PASSWORD} characters.")
    return generate_password_hash(password)
