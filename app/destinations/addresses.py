"""Which addresses a destination may have, and connections that reach no other."""

import http.client
import re
import socket
import ssl
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from app.destinations.messages import Undelivered
from ml.errors import InputError

CONNECT_SECONDS, ANSWER_SECONDS = 4, 10
_NAT64 = ip_network("64:ff9b::/96")
# The cloud metadata services that are not link-local: Alibaba's, Azure's, Oracle's, and Amazon's and Google's on IPv6.
_METADATA = set(map(ip_address, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254")))


def refusal(address: IPv4Address | IPv6Address) -> str | None:
    """Why nothing may be sent to an address. Loopback and private networks are allowed: that is where a SIEM is."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[12:]) if address in _NAT64 else None
        # Rebuilding the address from its bytes drops any IPv6 zone, which would make it compare unequal.
        address = address.ipv4_mapped or address.sixtofour or translated or IPv6Address(address.packed)
    if address.is_link_local:
        return "is link-local"
    if address in _METADATA:
        return "is a cloud's metadata service"
    return "is not one machine" if address.is_multicast or address.is_unspecified else None


def checked_url(url: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    """A URL's parts. A name is checked later, each time that it is resolved."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if not (re.fullmatch("[!-~]+", url) and parts.scheme in schemes and host.encode("idna") and parts.port != 0):
            raise ValueError
    except ValueError:
        raise InputError(f"The address must look like {example}, in ASCII and with no spaces.") from None
    if "@" in parts.netloc:
        raise InputError("An address cannot hold a name and password; a webhook takes an Authorization header instead.")
    with suppress(ValueError):
        if reason := refusal(ip_address(host)):
            raise InputError(f"Nothing is sent to {host}, which {reason}.")
    return parts


def trusting(authority: str) -> ssl.SSLContext:
    """Checks the receiver's certificate and name, against `authority` or else the system's authorities."""
    return ssl.create_default_context(cadata=authority or None)


def connect(
    host: str, port: int, tls: ssl.SSLContext | None = None, kind: socket.SocketKind = socket.SOCK_STREAM
) -> socket.socket:
    """Resolve a name once, check every answer, and connect to a checked one, so that a second answer cannot differ."""
    found = socket.getaddrinfo(host, port, type=kind)
    for *_, place in found:
        if reason := refusal(ip_address(place[0])):
            raise Undelivered(f"{host} leads to {place[0]}, which {reason}.")
    if kind == socket.SOCK_DGRAM:
        # UDP has no handshake to show which address listens, so IPv4, the likelier one, is tried first.
        found.sort(key=lambda answer: answer[0] != socket.AF_INET)
    for family, *_, place in found:
        try:
            return _open(socket.socket(family, kind), place, host, tls)
        except OSError as error:
            failure = error
            if isinstance(error, ssl.SSLError):
                break
    raise failure


class CheckedConnection(http.client.HTTPConnection):
    """Knows no redirects or proxies, and reaches only an address that has been checked."""

    def __init__(self, url: SplitResult, authority: str = "") -> None:
        self._tls = trusting(authority) if url.scheme == "https" else None
        self.default_port = 443 if self._tls else 80
        super().__init__(url.hostname or "", url.port or self.default_port)

    def connect(self) -> None:
        self.sock = connect(self.host, self.port, self._tls)


def _open(connection: socket.socket, place: tuple, host: str, tls: ssl.SSLContext | None) -> socket.socket:
    try:
        connection.settimeout(CONNECT_SECONDS)
        connection.connect(place)
        connection.settimeout(ANSWER_SECONDS)
        return tls.wrap_socket(connection, server_hostname=host) if tls else connection
    except OSError:
        connection.close()
        raise
