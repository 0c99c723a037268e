"""What a receiver's answer means, and its own words for an error."""

import http.client
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import quote, unquote

from app.destinations.messages import MessageRefused, SenderRefused, Undelivered

MOST_ANSWER_BYTES = 1 << 16
LONGEST_QUOTE = 300
SHORTEST_SECRET = 4
_REFUSALS = dict.fromkeys((400, 413, 422), MessageRefused) | dict.fromkeys(
    (301, 308, 401, 403, 404, 405, 410, 415), SenderRefused
)


def request(
    connection: http.client.HTTPConnection, path: str, body: bytes, headers: Mapping[str, str], method: str = "POST"
) -> tuple[int, bytes]:
    """The status of the answer, and as much of its body as came."""
    try:
        connection.request(method, path, body, headers)
        answer = connection.getresponse()
    except http.client.HTTPException:
        # Its text may quote the request, path and all.
        raise Undelivered("The receiver gave no whole answer in HTTP.") from None
    content = b""
    # The status already says whether the message arrived.
    with suppress(http.client.HTTPException, OSError):
        content = answer.read(MOST_ANSWER_BYTES)
    if not answer.isclosed():
        answer.close()
        connection.close()
    return answer.status, content


def failure(status: int, content: bytes, secrets: Iterable[str]) -> Undelivered:
    redirect = ", and redirects are not followed" * (300 <= status < 400)
    return _REFUSALS.get(status, Undelivered)(f"The receiver answered {status}{redirect}{quoted(content, secrets)}.")


def quoted(content: bytes, secrets: Iterable[str]) -> str:
    """A receiver's words, to follow a clause. It may repeat the request, so every part of a secret is taken out."""
    text = content.decode(errors="replace")
    parts = {part for secret in secrets for part in re.split(r"[?&][^=&]*=|[/:@?&\s]", secret)}
    parts |= {unquote(part) for part in parts} | {quote(part, safe="") for part in parts}
    for part in sorted(parts, key=len, reverse=True):
        if len(part) >= SHORTEST_SECRET:
            text = text.replace(part, "…")
    if text.lstrip().startswith("<"):
        text = re.sub(r"<[^<>]*>", " ", text)
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return f": “{text[:LONGEST_QUOTE]}{'…' * (len(text) > LONGEST_QUOTE)}”" if text else ""
