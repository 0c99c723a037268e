"""A POST for each message, signed as Standard Webhooks has it."""

import base64
import hmac
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from urllib.parse import urlsplit

from app.destinations import addresses, answers
from app.destinations.messages import Message, SenderRefused, Undelivered
from app.exports.formats import FORMATS
from app.exports.records import PRODUCT, VERSION
from app.store.database import settings
from app.store.encryption import KEY, decrypted
from app.store.tables.destinations import Destination
from ml.errors import InputError

TITLE = "Webhook"
SECRET_PREFIX = "whsec_"
_USE_CHAT = "cannot read a webhook's messages. Add a Chat destination with"
_UNFIT = {
    r"hooks\.slack(-gov)?\.com(:\d+)?/services/": f"Slack {_USE_CHAT} this URL instead.",
    r"([^/]*\.webhook|outlook)\.office(365)?\.com[:/]": f"Teams {_USE_CHAT} the URL of a Teams workflow instead.",
    r"discord(app)?\.com/api/webhooks/": f"Discord {_USE_CHAT} this URL instead.",
    r"chat\.googleapis\.com/": f"Google Chat {_USE_CHAT} this URL instead.",
    r"events(\.eu)?\.pagerduty\.com/v2/enqueue": "PagerDuty cannot read a webhook's messages. Add a Pager destination.",
    r"[^/]+/services/collector(/event)?/?$": "Splunk cannot read a webhook's messages here. Add a Splunk destination.",
}


def check(address: str) -> None:
    addresses.checked_url(address, ("https", "http"), "https://soar.example.org/hooks/flowglass")
    if reason := _unfit(address):
        raise InputError(reason)


def advice(destination: Destination) -> str | None:
    """Teams shares its hosts with flows that do read a webhook's messages, so those cannot be refused."""
    host = urlsplit(destination.address).hostname if destination.kind == "webhook" else None
    if host and re.search(r"\.(logic\.azure|api\.powerplatform)\.\w+$", host):
        return "If this URL is a Teams workflow, it will take each message and drop it. Add it as a Chat destination."
    return None


def _unfit(url: str) -> str | None:
    return next((reason for start, reason in _UNFIT.items() if re.match(f"https?://{start}", url, re.I)), None)


def shown(destination: Destination) -> str:
    return f"{destination.address}/" + "…" * bool(destination.encrypted_path)


def missing_secrets(destination: Destination) -> str | None:
    """What an admin must do if the key that encrypted a destination's secrets is not here."""
    credential = "token" if destination.kind == "splunk" else "Authorization header"
    steps = {
        "enter its URL again": destination.encrypted_path,
        f"enter its {credential} again": destination.encrypted_authorization,
        "give it and its receiver a new secret": destination.encrypted_secret,
    }
    if not (needed := [step for step, token in steps.items() if decrypted(token) is None]):
        return None
    return (
        "Its secrets were encrypted with a key that is not here, so its messages wait. "
        f"Copy the earlier site's file {KEY} to {settings().files or settings().data_dir}, or {', and '.join(needed)}."
    )


def new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def send(destination: Destination, messages: Iterable[Message]) -> Iterator[Message]:
    tokens = destination.encrypted_path, destination.encrypted_secret, destination.encrypted_authorization
    path, secret, authorization = map(decrypted, tokens)
    if path is None or secret is None or authorization is None:
        raise Undelivered(missing_secrets(destination))
    if reason := _unfit(destination.address + path):
        raise SenderRefused(reason)
    form = FORMATS[destination.format]
    headers = {"Content-Type": f"{form.media_type}; charset=utf-8", "User-Agent": f"{PRODUCT}/{VERSION}"}
    if authorization:
        headers["Authorization"] = authorization
    with closing(addresses.CheckedConnection(urlsplit(destination.address), destination.authority)) as connection:
        for message in messages:
            body = (form.heading + message.text).encode()
            signed = headers | _signature(secret, message.id, body)
            status, content = answers.request(connection, "/" + path.removeprefix("/"), body, signed)
            if not 200 <= status < 300:
                raise answers.failure(status, content, [path, authorization])
            yield message


def _signature(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    second, key = str(int(time.time())), base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    digest = base64.b64encode(hmac.digest(key, f"{message_id}.{second}.".encode() + body, "sha256")).decode()
    return {"webhook-id": message_id, "webhook-timestamp": second, "webhook-signature": f"v1,{digest}"}
