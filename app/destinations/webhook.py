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
from app.exports.findings import PRODUCT, VERSION
from app.exports.formats import FORMATS
from app.store.tables.destinations import Destination

TITLE = "Webhook"
SECRET_PREFIX = "whsec_"
MOST_ANSWER_BYTES = 1 << 16


def check(address: str) -> None:
    addresses.checked_url(address, ("https", "http"), "https://soar.example.org/hooks/flowglass")


def shown(destination: Destination) -> str:
    url = urlsplit(destination.address)
    return f"{url.scheme}://{url.netloc}/" + "…" * bool(url.path.strip("/") or url.query)


def new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def send(destination: Destination, messages: Iterable[Message]) -> Iterator[Message]:
    url, form = urlsplit(destination.address), FORMATS[destination.format]
    headers = {"Content-Type": f"{form.media_type}; charset=utf-8", "User-Agent": f"{PRODUCT}/{VERSION}"}
    if destination.authorization:
        headers["Authorization"] = destination.authorization
    with closing(_Connection(destination)) as connection:
        for message in messages:
            body = (form.heading + message.text).encode()
            signed = headers | _signature(destination.secret, message.id, body)
            try:
                connection.request("POST", (url.path or "/") + f"?{url.query}" * bool(url.query), body, signed)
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


class _Connection(http.client.HTTPConnection):
    """Knows no redirects or proxies, and reaches only an address that has been checked."""

    def __init__(self, destination: Destination) -> None:
        url = urlsplit(destination.address)
        self._tls = addresses.trusting(destination.authority) if url.scheme == "https" else None
        self.default_port = 443 if self._tls else 80
        super().__init__(url.hostname or "", url.port or self.default_port)

    def connect(self) -> None:
        self.sock = addresses.connect(self.host, self.port, self._tls)
