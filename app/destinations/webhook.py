"""A POST for each message, signed as Standard Webhooks has it."""

import base64
import hmac
import http.client
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from urllib.parse import urlsplit

from app.destinations import addresses
from app.destinations.messages import Message, Undelivered
from app.exports.formats import FORMATS
from app.exports.records import PRODUCT, VERSION
from app.store.database import settings
from app.store.encryption import KEY, decrypted
from app.store.tables.destinations import Destination

TITLE = "Webhook"
SECRET_PREFIX = "whsec_"
MOST_ANSWER_BYTES = 1 << 16


def check(address: str) -> None:
    addresses.checked_url(address, ("https", "http"), "https://soar.example.org/hooks/flowglass")


def shown(destination: Destination) -> str:
    return f"{destination.address}/" + "…" * bool(destination.encrypted_path)


def missing_secrets(destination: Destination) -> str | None:
    """What an admin must do if the key that encrypted a destination's secrets is not here."""
    steps = {
        "enter its URL again": destination.encrypted_path,
        "enter its Authorization header again": destination.encrypted_authorization,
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
    form = FORMATS[destination.format]
    headers = {"Content-Type": f"{form.media_type}; charset=utf-8", "User-Agent": f"{PRODUCT}/{VERSION}"}
    if authorization:
        headers["Authorization"] = authorization
    with closing(addresses.CheckedConnection(urlsplit(destination.address), destination.authority)) as connection:
        for message in messages:
            body = (form.heading + message.text).encode()
            signed = headers | _signature(secret, message.id, body)
            try:
                connection.request("POST", "/" + path.removeprefix("/"), body, signed)
                answer = connection.getresponse()
                if not 200 <= answer.status < 300:
                    redirect = ", and redirects are not followed" * (300 <= answer.status < 400)
                    raise Undelivered(f"The receiver answered {answer.status}{redirect}.")
                yield message
                answer.read(MOST_ANSWER_BYTES)
            except http.client.HTTPException:
                # Its text may quote the request, path and all.
                raise Undelivered("The receiver gave no whole answer in HTTP.") from None
            if not answer.isclosed():
                connection.close()


def _signature(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    second, key = str(int(time.time())), base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    digest = base64.b64encode(hmac.digest(key, f"{message_id}.{second}.".encode() + body, "sha256")).decode()
    return {"webhook-id": message_id, "webhook-timestamp": second, "webhook-signature": f"v1,{digest}"}
