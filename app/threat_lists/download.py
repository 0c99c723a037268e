"""Fetches a list, from an address that destinations may reach too, within a size and a time."""

import http.client
import socket
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import SplitResult, urljoin

from app.destinations import addresses
from app.destinations.messages import Undelivered
from app.exports.records import PRODUCT, VERSION
from app.threat_lists.actions import EXAMPLE
from ml.detection.intel.reading import MOST_BYTES
from ml.errors import InputError

MOST_SECONDS = 300.0
MOST_REDIRECTS = 3
_SILENT_SECONDS = 60


def download(url: str, authorization: str, path: Path) -> None:
    """Every redirect is checked like the first address. The key goes only to the server that it was given for."""
    deadline, first = time.monotonic() + MOST_SECONDS, addresses.checked_url(url, ("https", "http"), EXAMPLE)
    parts = first
    for _ in range(MOST_REDIRECTS + 1):
        headers = {"User-Agent": f"{PRODUCT}/{VERSION}", "Accept": "application/json, */*"}
        if authorization and parts[:2] == first[:2]:
            headers["Authorization"] = authorization
        if not (location := _get(parts, headers, path, deadline)):
            return
        try:
            parts = addresses.checked_url(urljoin(parts.geturl(), location), ("https", parts.scheme), EXAMPLE)
        except (InputError, ValueError):
            raise InputError("The server redirected to an address that is not allowed, or is not encrypted.") from None
    raise InputError(f"The server redirected more than {MOST_REDIRECTS} times.")


def _get(url: SplitResult, headers: dict[str, str], path: Path, deadline: float) -> str | None:
    """Write the body to `path`, or return where the server redirects to."""
    try:
        with closing(addresses.CheckedConnection(url)) as connection:
            connection.connect()
            connection.sock.settimeout(_SILENT_SECONDS)
            # A socket's timeout restarts with every byte, so it cannot stop a server that trickles.
            timer = threading.Timer(deadline - time.monotonic(), _cut_off, [connection.sock])
            timer.start()
            try:
                connection.request("GET", (url.path or "/") + f"?{url.query}" * bool(url.query), headers=headers)
                location = _save(connection.getresponse(), path)
            finally:
                timer.cancel()
                if time.monotonic() >= deadline:
                    raise InputError(f"The download took more than {MOST_SECONDS:g} seconds.")
            return location
    except Undelivered as error:
        raise InputError(str(error)) from None
    except http.client.HTTPException:
        # Its text may quote the request, key and all.
        raise InputError("The server gave no whole answer in HTTP.") from None
    except OSError as error:
        raise InputError(f"The download from {url.hostname} failed: {error.strerror or error}.") from None


def _save(answer: http.client.HTTPResponse, path: Path) -> str | None:
    with answer, path.open("wb") as file:
        if answer.status in (301, 302, 303, 307, 308) and (location := answer.getheader("Location")):
            return location
        if answer.status != 200:
            raise InputError(f"The server answered {answer.status}.")
        while chunk := answer.read(1 << 20):
            if file.tell() + len(chunk) > MOST_BYTES:
                raise InputError(f"The list is larger than {MOST_BYTES >> 20} MiB.")
            file.write(chunk)
        if answer.length:
            raise InputError("The download was cut short.")
    return None


def _cut_off(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
