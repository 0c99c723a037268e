"""Users, passwords and the link that makes the first admin."""

import hashlib
import hmac
from dataclasses import dataclass

import sqlalchemy as sa
from flask_login import UserMixin
from werkzeug.security import check_password_hash, generate_password_hash

from app.store.database import db
from app.store.files import secret_key
from app.store.tables import ROLES, User
from ml.errors import InputError

SHORTEST_PASSWORD = 10
LONGEST_NAME = 64


@dataclass
class Visitor(UserMixin):
    """A signed-in user. The session names the password too, so changing it ends other sessions."""

    user: User

    def get_id(self) -> str:
        return f"{self.user.id}:{hashlib.sha256(self.user.password_hash.encode()).hexdigest()[:32]}"

    @classmethod
    def load(cls, identity: str) -> "Visitor | None":
        user = db.session.get(User, int(identity.partition(":")[0]))
        return cls(user) if user and user.enabled and cls(user).get_id() == identity else None


def first_admin_path() -> str | None:
    """The address that makes the first admin. Every process derives the same one, and it works until a user exists."""
    if db.session.scalar(sa.select(User.id).limit(1)):
        return None
    return f"/welcome/{hmac.digest(secret_key().encode(), b'first admin', 'sha256').hex()[:40]}"


def add_user(name: str, password: str, role: str, *, first: bool = False) -> User:
    name = name.strip().casefold()
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise InputError(f"A user name must have from 1 to {LONGEST_NAME} printable characters.")
    # With a fixed id, only one of two racing uses of the first-admin link can succeed.
    user = User(id=1 if first else None, name=name)
    set_role(user, role)
    set_password(user, password)
    db.session.add(user)
    try:
        db.session.flush()
    except sa.exc.IntegrityError as error:
        db.session.rollback()
        raise InputError("The first admin exists; sign in." if first else f"The name {name} is taken.") from error
    return user


def set_role(user: User, role: str) -> None:
    if role not in ROLES:
        raise InputError(f"The role must be one of {', '.join(ROLES)}.")
    user.role = role


def set_password(user: User, password: str) -> None:
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(f"A password needs at least {SHORTEST_PASSWORD} characters.")
    user.password_hash = generate_password_hash(password)


def authenticate(name: str, password: str) -> User | None:
    user = db.session.scalar(sa.select(User).filter_by(name=name.strip().casefold(), enabled=True))
    if user is None:
        # Takes as long as a check, so that the delay does not tell which names exist.
        generate_password_hash(password)
        return None
    return user if check_password_hash(user.password_hash, password) else None
