"""What an admin does to destinations."""

import secrets
import ssl
from typing import Annotated, Literal
from urllib.parse import urlsplit

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from app.destinations import addresses, kinds, webhook
from app.destinations.messages import Message, Undelivered
from app.exports.findings import Notice
from app.exports.formats import FORMATS, FormatName
from app.store.database import db, now
from app.store.site import audit
from app.store.tables.destinations import Destination
from ml.errors import InputError
from ml.incidents import SEVERITIES

MOST_DESTINATIONS = 50


def _certificates(text: str) -> str:
    try:
        if "PRIVATE KEY" in text or not text.isascii():
            raise ValueError
        if text:
            addresses.trusting(text)
    except (ValueError, ssl.SSLError):
        raise ValueError("give certificates in PEM, and no key") from None
    return text


Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]*$")]
Address = Annotated[
    str, Field(max_length=2_000, description="A webhook's URL, tls://, tcp:// or udp://HOST:PORT, or a file's name.")
]
Severity = Annotated[Literal["low", "medium", "high"], Field(description="Less severe incidents are not sent.")]
Notices = Annotated[bool, Field(description="Whether it is also told of trouble with Flowglass itself.")]
Paused = Annotated[bool, Field(description="While it is paused, its messages wait.")]
Authorization = Annotated[
    str, Field(max_length=4_000, pattern=r"^[ -~]*$", description="A webhook's Authorization header. Never shown.")
]
Authority = Annotated[
    str,
    Field(max_length=100_000, description="Certificates in PEM to trust in place of the system's."),
    AfterValidator(_certificates),
]


class DestinationChange(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: Name | None = None
    address: Address | None = None
    format: FormatName | None = None
    least_severity: Severity | None = None
    notices: Notices | None = None
    paused: Paused | None = None
    authorization: Authorization | None = None
    authority: Authority | None = None


class DestinationOptions(BaseModel):
    model_config = DestinationChange.model_config

    name: Name
    kind: Literal["webhook", "syslog", "file"]
    address: Address
    format: FormatName = "ecs"
    least_severity: Severity = "low"
    notices: Notices = True
    paused: Paused = False
    authorization: Authorization = ""
    authority: Authority = ""


def all_destinations() -> sa.Select[Destination]:
    return sa.select(Destination).order_by(Destination.id)


def add_destination(options: DestinationOptions, user: str) -> tuple[Destination, str | None]:
    """A new destination and, for a webhook, the secret that signs its messages, which is not shown again."""
    if (db.session.scalar(sa.select(sa.func.count(Destination.id))) or 0) >= MOST_DESTINATIONS:
        raise InputError(f"There may be {MOST_DESTINATIONS} destinations; delete one first.")
    secret = webhook.new_secret() if options.kind == "webhook" else ""
    destination = Destination(uid=secrets.token_hex(8), secret=secret, kind=options.kind)
    _set(destination, options)
    db.session.add(destination)
    _commit(destination, "added a destination", user)
    return destination, secret or None


def change_destination(destination: Destination, change: DestinationChange, user: str) -> None:
    """What waits goes to the new address, in the new format."""
    before = destination.address
    _set(destination, change)
    # One receiver's credential is not for another.
    if change.authorization is None and urlsplit(before)[:2] != urlsplit(destination.address)[:2]:
        destination.authorization = ""
    destination.retry_at = None
    _commit(destination, "changed a destination", user)


def renew_secret(destination: Destination, user: str) -> str:
    if destination.kind != "webhook":
        raise InputError("Only a webhook has a secret.")
    destination.secret = webhook.new_secret()
    _commit(destination, "gave a webhook a new secret", user)
    return destination.secret


def delete_destination(destination: Destination, user: str) -> None:
    db.session.delete(destination)
    _commit(destination, "deleted a destination", user)


def send_test(destination: Destination, user: str) -> str | None:
    """Send a notice at once, past the outbox, and say what went wrong if anything did."""
    _commit(destination, "tested a destination", user)
    key = f"test-{secrets.token_hex(8)}"
    notice = Notice(key, "A test from Flowglass", f"{user} tested the destination {destination.name}.", now())
    try:
        list(kinds.send(destination, [Message(key, "low", FORMATS[destination.format].writer.notice(notice))]))
    except Undelivered as failure:
        return str(failure)
    destination.retry_at = None
    db.session.commit()
    return None


def _set(destination: Destination, options: DestinationOptions | DestinationChange) -> None:
    if options.address is not None:
        kinds.KINDS[destination.kind].check(options.address)
    for name, value in options.model_dump(exclude_none=True).items():
        setattr(destination, name, SEVERITIES.index(value) if name == "least_severity" else value)


def _commit(destination: Destination, action: str, user: str) -> None:
    audit(user, action, f"{destination.name} ({kinds.shown_address(destination)})")
    db.session.commit()
