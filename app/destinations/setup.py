"""What an admin does to destinations."""

import secrets
import ssl
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from app.destinations import addresses, kinds, syslog, webhook
from app.destinations.messages import Undelivered
from app.exports.formats import FormatName
from app.exports.records import Notice
from app.store import outbox
from app.store.database import changed, db, now, take_lock
from app.store.encryption import decrypted, encrypted
from app.store.site import audit
from app.store.tables import Incident
from app.store.tables.destinations import REFUSED, WAITING, Delivery, Destination
from app.web.concurrent_edits import described
from ml.correlation.incidents import SEVERITIES
from ml.errors import InputError

MOST_DESTINATIONS = 50
_LOCK = "destinations"
_PORTS = syslog.PORTS | {"http": 80, "https": 443}


def _certificates(text: str) -> str:
    try:
        if "PRIVATE KEY" in text or not text.isascii():
            raise ValueError
        if text:
            addresses.trusting(text)
    except (ValueError, ssl.SSLError):
        raise ValueError("give certificates in PEM, and no key") from None
    return text.replace("\r\n", "\n")


Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]*$")]
Address = Annotated[
    str, Field(max_length=2_000, description="A URL, for syslog tls://, tcp:// or udp://HOST:PORT, or a file's name.")
]
Severity = Annotated[Literal["low", "medium", "high"], Field(description="Less severe incidents are not sent.")]
Notices = Annotated[bool, Field(description="Whether it is also told of trouble with Flowglass itself.")]
Paused = Annotated[bool, Field(description="While it is paused, its messages wait.")]
Authorization = Annotated[
    str,
    Field(
        max_length=4_000,
        pattern=r"^[ -~]*$",
        description="A webhook's Authorization header, or Splunk's token. Never shown.",
    ),
]
Authority = Annotated[
    str,
    Field(max_length=100_000, description="Certificates in PEM to trust in place of the system's."),
    AfterValidator(_certificates),
]


class DestinationChange(BaseModel):
    """Omitted fields keep their values."""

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
    kind: Literal["chat", "mail", "pager", "splunk", "webhook", "syslog", "file"]
    address: Address
    format: FormatName = Field("ecs", description="Chat, mail and pagers always get text.")
    least_severity: Severity = "low"
    notices: Notices = True
    paused: Paused = False
    authorization: Authorization = ""
    authority: Authority = ""


class ShownDestination(BaseModel):
    """A destination's settings without its secrets, for forms and the audit log."""

    name: str
    address: str
    format: str
    least_severity: str = Field(title="the least severity")
    notices: bool
    paused: bool
    authorization: str = Field(title="the Authorization header")
    """Names the receiver, so that a credential typed on a stale page cannot go to another."""
    authority: str = Field(title="the trusted certificates")

    @classmethod
    def of(cls, destination: Destination) -> Self:
        return cls(
            name=destination.name,
            address=webhook.shown(destination) if destination.kind == "webhook" else destination.address,
            format=destination.format,
            least_severity=SEVERITIES[destination.least_severity],
            notices=destination.notices,
            paused=destination.paused,
            authorization=f"{'one' if destination.encrypted_authorization else 'none'} for {destination.address}",
            authority=destination.authority.replace("\r\n", "\n"),
        )


def lock(destination: Destination) -> None:
    """Wait for other admins' changes, and read what they left."""
    take_lock(_LOCK)
    db.get_or_404(Destination, destination.id, populate_existing=True)


def all_destinations() -> sa.Select[Destination]:
    return sa.select(Destination).order_by(Destination.id)


def add_destination(options: DestinationOptions, user: str) -> tuple[Destination, str | None]:
    """A new destination and, for a webhook, the secret that signs its messages, which is not shown again."""
    take_lock(_LOCK)
    if (db.session.scalar(sa.select(sa.func.count(Destination.id))) or 0) >= MOST_DESTINATIONS:
        raise InputError(f"There may be {MOST_DESTINATIONS} destinations; delete one first.")
    secret = webhook.new_secret() if options.kind == "webhook" else ""
    destination = Destination(uid=secrets.token_hex(8), encrypted_secret=encrypted(secret), kind=options.kind)
    _set(destination, options)
    _require_token(destination)
    _refuse_duplicate(destination)
    db.session.add(destination)
    _commit(destination, "added a destination", user)
    return destination, secret or None


def change_destination(destination: Destination, change: DestinationChange, user: str) -> None:
    """Waiting messages go to the new address, in the new format."""
    lock(destination)
    before, address, identity = ShownDestination.of(destination), destination.address, _identity(destination)
    _set(destination, change)
    # A credential must not be sent to a different receiver.
    if change.authorization is None and destination.address != address:
        destination.encrypted_authorization = ""
    _require_token(destination)
    if _identity(destination) != identity:
        _refuse_duplicate(destination)
    destination.retry_at = None
    differences = _differences(before, ShownDestination.of(destination), change)
    _commit(destination, "changed a destination", user, differences)


def renew_secret(destination: Destination, user: str) -> str:
    if destination.kind != "webhook":
        raise InputError("Only a webhook has a secret.")
    lock(destination)
    destination.encrypted_secret, destination.retry_at = encrypted(secret := webhook.new_secret()), None
    _commit(destination, "gave a webhook a new secret", user)
    return secret


def delete_destination(destination: Destination, user: str) -> None:
    lock(destination)
    db.session.delete(destination)
    _commit(destination, "deleted a destination", user)


def send_test(destination: Destination, user: str) -> str | None:
    """Send a notice at once, past the outbox, and say what went wrong if anything did."""
    _commit(destination, "tested a destination", user)
    key = f"test-{secrets.token_hex(8)}"
    notice = Notice(key, "A test from Flowglass", f"{user} tested the destination {destination.name}.", now(), "low")
    try:
        list(kinds.send(destination, [kinds.message(destination, key, notice)]))
    except Undelivered as failure:
        return str(failure)
    destination.retry_at = None
    db.session.commit()
    return None


def refused_by(destination: Destination) -> sa.Select[Delivery]:
    return sa.select(Delivery).filter_by(destination_id=destination.id, state=REFUSED).order_by(Delivery.id.desc())


def resend_refused(destination: Destination, user: str) -> None:
    """Put the messages that the receiver refused back in the outbox."""
    lock(destination)
    destination.retry_at = None
    refused = sa.update(Delivery).filter_by(destination_id=destination.id, state=REFUSED)
    changed(refused.values(state=WAITING, finished=None, refusal=None))
    _commit(destination, "sent refused messages again", user)


def send_now(incident: Incident, destination_id: int, user: str) -> None:
    """Forget what people were last told, since they are otherwise not told the same twice."""
    changed(
        sa.update(Delivery).filter_by(incident_id=incident.id, destination_id=destination_id).values(told_status=None)
    )
    outbox.send_now(incident, destination_id, user)


def _require_token(destination: Destination) -> None:
    if destination.kind == "splunk" and not destination.encrypted_authorization:
        raise InputError("Give the event collector's token. It must be given again when the address changes.")


def _set(destination: Destination, options: DestinationOptions | DestinationChange) -> None:
    for name, value in options.model_dump(exclude_none=True, exclude={"address", "authorization"}).items():
        setattr(destination, name, SEVERITIES.index(value) if name == "least_severity" else value)
    if options.authorization is not None:
        destination.encrypted_authorization = encrypted(options.authorization)
    if options.address is not None:
        kinds.KINDS[destination.kind].check(options.address)
    if kind := kinds.FOR_PEOPLE.get(destination.kind):
        destination.format, destination.encrypted_authorization = "text", ""
        if options.address is not None:
            destination.address = kind.public_part(options.address)
            destination.encrypted_path = encrypted(options.address)
    elif options.address is not None:
        url = urlsplit(options.address)
        destination.address = options.address if destination.kind == "file" else f"{url.scheme}://{url.netloc}"
        path = url.path + f"?{url.query}" * bool(url.query)
        destination.encrypted_path = encrypted(path) if destination.kind == "webhook" and path != "/" else ""


def _identity(destination: Destination) -> tuple[Any, ...]:
    """Equal for two destinations that would give one receiver the same messages."""
    if destination.kind in kinds.FOR_PEOPLE:
        return (decrypted(destination.encrypted_path),)
    url = urlsplit(destination.address)
    place = (url.scheme, url.hostname, url.port or _PORTS[url.scheme]) if url.scheme else destination.address
    return place, destination.format, *map(decrypted, (destination.encrypted_path, destination.encrypted_authorization))


def _refuse_duplicate(destination: Destination) -> None:
    identity = _identity(destination)
    for other in db.session.scalars(all_destinations().filter_by(kind=destination.kind, format=destination.format)):
        if other is not destination and _identity(other) == identity:
            raise InputError(
                f"The destination {other.name} already sends this format to this address, "
                "so a second would deliver every alert twice. Change that one instead."
            )


def _differences(before: ShownDestination, after: ShownDestination, change: DestinationChange) -> str:
    """Certificates are too long to quote, and a new path or credential does not show in what may be quoted."""
    unquoted = {
        "new certificates": before.authority != after.authority,
        "a new URL": change.address
        and ("…" in after.address or after.format == "text")
        and before.address == after.address,
        "a new Authorization header": change.authorization and before.authorization == after.authorization,
    }
    quoted = described(before, after.model_copy(update={"authority": before.authority}))
    return "; ".join(filter(None, [quoted, *(words for words, holds in unquoted.items() if holds)]))


def _commit(destination: Destination, action: str, user: str, details: str = "") -> None:
    audit(user, action, f"{destination.name} ({kinds.shown_address(destination)})" + f": {details}" * bool(details))
    db.session.commit()
