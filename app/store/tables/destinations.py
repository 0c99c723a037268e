"""Where incidents are sent, and what waits to be sent."""

from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.tables.base import Record

WAITING, SENT, SKIPPED, REFUSED = "waiting", "sent", "skipped", "refused"
RESOLVE = "resolve"
NEVER = datetime(9000, 1, 1, tzinfo=UTC)
"""The time of the next try, for a destination that waits for an admin."""


class Destination(Record):
    __tablename__ = "destinations"

    name: Mapped[str]
    kind: Mapped[str]
    address: Mapped[str]
    """A file's name, a URL up to its port, or the name of a chat, mail or paging service."""
    format: Mapped[str]
    least_severity: Mapped[int]
    notices: Mapped[bool]
    paused: Mapped[bool]
    encrypted_path: Mapped[str] = mapped_column(default="", server_default="")
    """The rest of a webhook's URL, which may be a secret, or the whole of one for Apprise."""
    encrypted_secret: Mapped[str] = mapped_column(default="")
    encrypted_authorization: Mapped[str] = mapped_column(default="")
    authority: Mapped[str] = mapped_column(default="")
    """Certificates in PEM that are trusted in place of the system's."""
    uid: Mapped[str]
    """Keeps its messages' ids apart from those of another install."""
    turn: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    """Incremented each time that a worker claims the destination."""
    taken_until: Mapped[datetime | None]
    retry_at: Mapped[datetime | None]
    failures: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    sent: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    last_sent: Mapped[datetime | None]

    @property
    def stopped(self) -> bool:
        return self.retry_at == NEVER

    @property
    def state(self) -> str:
        return "paused" if self.paused else "failing" if self.failures else "active"


class Delivery(Record):
    """One message for one destination. An incident's is worded when it is sent."""

    __tablename__ = "deliveries"
    __table_args__ = (
        sa.UniqueConstraint("destination_id", "key"),
        sa.Index("ix_deliveries_outbox", "destination_id", "state", "id"),
        sa.Index("ix_deliveries_incident", "incident_id", "destination_id", "state"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, sort_order=-1)
    destination_id: Mapped[int] = mapped_column(sa.ForeignKey("destinations.id", ondelete="CASCADE"))
    destination: Mapped[Destination] = relationship()
    incident_id: Mapped[int | None] = mapped_column(sa.ForeignKey("incidents.id", ondelete="CASCADE"))
    activity: Mapped[str]
    """create, update, close or notice; or resolve, for the page whose key is in `text`."""
    key: Mapped[str | None]
    title: Mapped[str | None]
    text: Mapped[str | None]
    state: Mapped[str] = mapped_column(default=WAITING)
    finished: Mapped[datetime | None]
    refusal: Mapped[str | None]
    """What the receiver said, if it refused the message for good."""
    told_status: Mapped[str | None]
    """The incident's severity and state, as a message for people gave them."""
    page_key: Mapped[str | None]
    """The key of the page that told of it, until that is resolved."""

    @property
    def message_id(self) -> str:
        """A restored site gives out the ids of rows again, so the time of the change is part of it."""
        return f"{self.destination.uid}{self.created:%Y%m%d%H%M%S%f}-{self.id}"
