"""Users."""

from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Record

ROLES = ("viewer", "analyst", "admin")


class User(Record):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str]
    role: Mapped[str]
    enabled: Mapped[bool] = mapped_column(default=True)
    time_zone: Mapped[str] = mapped_column(default="UTC", server_default="UTC")
    theme: Mapped[str] = mapped_column(default="auto", server_default="auto")
    """light, dark, or auto to follow the browser."""

    def may(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)
