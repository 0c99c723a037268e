"""Splunk's HTTP Event Collector (HEC)."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from urllib.parse import urlsplit

from app.destinations import addresses, answers, webhook
from app.destinations.messages import Message, SenderRefused, Undelivered
from app.exports.formats import FORMATS
from app.store.encryption import decrypted
from app.store.tables.destinations import Destination
from ml.errors import InputError

TITLE = "Splunk"
PATH = "/services/collector/event"
# These come with status 400, but are the token's fault: a wrong index, or indexer acknowledgement switched on.
_TOKEN_CODES = (7, 10, 11)


def check(address: str) -> None:
    url = addresses.checked_url(address, ("https", "http"), "https://splunk.example.org:8088")
    if url.query or url.path.rstrip("/") not in ("", PATH, PATH.removesuffix("/event")):
        raise InputError(f"Give only the collector's host and port. Events go to {PATH}.")


def shown(destination: Destination) -> str:
    return destination.address + PATH


def send(destination: Destination, messages: Iterable[Message]) -> Iterator[Message]:
    if (token := decrypted(destination.encrypted_authorization)) is None:
        raise Undelivered(webhook.missing_secrets(destination))
    token = token.removeprefix("Splunk ")
    headers = {"Authorization": f"Splunk {token}", "Content-Type": "application/json"}
    is_json = FORMATS[destination.format].media_type == "application/json"
    with closing(addresses.CheckedConnection(urlsplit(destination.address), destination.authority)) as connection:
        for message in messages:
            event = {
                "time": round(message.time.timestamp(), 3),
                "source": "flowglass",
                "sourcetype": f"flowglass:{destination.format}",
                "event": json.loads(message.text) if is_json else message.text,
                "fields": {"message_id": message.id},
            }
            status, content = answers.request(connection, PATH, json.dumps(event).encode(), headers)
            if status != 200 or _code(content) != 0:
                failure = answers.failure(status, content, [token])
                if status == 200:
                    raise SenderRefused(f"{failure} That is not an event collector's answer; check the port.")
                raise SenderRefused(str(failure)) if _code(content) in _TOKEN_CODES else failure
            yield message


def _code(content: bytes) -> object:
    try:
        return json.loads(content)["code"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
