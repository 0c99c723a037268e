"""Syslog in the form of RFC 5424, over UDP, TCP or TLS."""

import os
import re
import socket
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from app.destinations import addresses
from app.destinations.messages import Message
from app.store.tables.destinations import Destination

TITLE = "Syslog"
PORTS = {"udp": 514, "tcp": 514, "tls": 6514}
MOST_TEXT_BYTES = 7_680
"""rsyslog cuts or splits a record at 8,096 bytes by default. The rest is room for the heading."""
LOCAL0 = 16
SEVERITIES = {"high": 3, "medium": 4, "low": 5}
# A receiver drops the datagrams that overflow its buffer.
DATAGRAM_SECONDS = 0.001
REFUSAL_SECONDS = 0.2


def check(address: str) -> None:
    addresses.checked_url(address, tuple(PORTS), "tls://siem.example.org:6514, tcp://… or udp://…")


def shown(destination: Destination) -> str:
    return destination.address


def send(destination: Destination, messages: Iterable[Message]) -> Iterator[Message]:
    """Syslog has no acknowledgement, so no message counts as delivered until the whole exchange has ended well."""
    url, sent = urlsplit(destination.address), []
    tls = addresses.trusting(destination.authority) if url.scheme == "tls" else None
    kind = socket.SOCK_DGRAM if url.scheme == "udp" else socket.SOCK_STREAM
    with addresses.connect(url.hostname or "", url.port or PORTS[url.scheme], tls, kind) as connection:
        for message in messages:
            record = _record(message)
            # RFC 5425 demands a length in front. Receivers on plain TCP more often split at line breaks.
            connection.sendall(b"%d %b" % (len(record), record) if tls else record)
            sent.append(message)
            if kind == socket.SOCK_DGRAM:
                _listen_for_refusal(connection, DATAGRAM_SECONDS)
        if kind == socket.SOCK_DGRAM:
            _listen_for_refusal(connection, REFUSAL_SECONDS)
        else:
            _hang_up(connection)
    yield from sent


def _record(message: Message) -> bytes:
    host = re.sub("[^!-~]", "", socket.gethostname()) or "-"
    heading = f"<{LOCAL0 * 8 + SEVERITIES[message.severity]}>1 {message.time.isoformat()} {host} flowglass - - -"
    # A CSV cell may hold a line break, behind which a note could forge a record.
    text = re.sub(r"[\x00-\x1f]", " ", message.text)
    return f"{heading} {text}\n".encode()


def _listen_for_refusal(connection: socket.socket, seconds: float) -> None:
    """Raises if the receiver's machine says that nothing listens."""
    connection.settimeout(seconds)
    with suppress(TimeoutError):
        connection.recv(1)


def _hang_up(connection: socket.socket) -> None:
    """A receiver closes its side once it has read to the end. One that died with messages unread resets instead."""
    if isinstance(connection, ssl.SSLSocket):
        with suppress(ssl.SSLEOFError, ssl.SSLZeroReturnError):
            connection.unwrap()
    else:
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1 << 16)
    # One that had closed before the messages came resets a moment later.
    time.sleep(REFUSAL_SECONDS)
    if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(code, os.strerror(code))
