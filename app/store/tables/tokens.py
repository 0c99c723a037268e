"""Tokens for the API."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import now
from app.store.tables.accounts import ROLES, User
from app.store.tables.base import Record, link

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
