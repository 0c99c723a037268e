"""The kinds of destination."""

import ssl
from collections.abc import Iterable, Iterator
from typing import Any

from app.destinations import digests, file, services, splunk, syslog, webhook
from app.destinations.messages import Message, Undelivered
from app.exports.formats import FORMATS
from app.exports.records import ExportedIncident, Notice
from app.store.tables.destinations import Destination

FOR_PEOPLE = {"chat": services.CHAT, "mail": services.MAIL, "pager": services.PAGER}
"""These get sentences and digests, where the others get a record for each change."""
KINDS: dict[str, Any] = {**FOR_PEOPLE, "splunk": splunk, "webhook": webhook, "syslog": syslog, "file": file}
"""Each has `check` for an address, `shown` for one without its secrets, and `send`."""


def shown_address(destination: Destination) -> str:
    return KINDS[destination.kind].shown(destination)


def message(destination: Destination, message_id: str, about: ExportedIncident | Notice) -> Message:
    if kind := FOR_PEOPLE.get(destination.kind):
        return digests.message(message_id, [about], kind.longest)
    most_bytes = syslog.MOST_TEXT_BYTES if destination.kind == "syslog" else None
    return Message(message_id, about.severity, FORMATS[destination.format].record(about, most_bytes), about.time)


def send(destination: Destination, messages: Iterable[Message]) -> Iterator[Message]:
    """Send messages in order, and yield each once it is known to have arrived."""
    try:
        yield from KINDS[destination.kind].send(destination, messages)
    except ssl.SSLCertVerificationError as error:
        raise Undelivered(f"The receiver's certificate is not trusted: {error.verify_message.rstrip('.')}.") from None
    except TimeoutError:
        raise Undelivered("The receiver did not answer in time.") from None
    except OSError as error:
        raise Undelivered(f"{error.strerror or type(error).__name__}.") from None
