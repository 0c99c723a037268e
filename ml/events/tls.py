"""TLS's columns: the client's JA3 and JA4 fingerprints, and the server's certificate where it is clear.

Handshakes are too many for Python, so a kernel reads them: see `ml.flows.capture.payloads.tls_messages`.
"""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from ml.events.parser import MALFORMED, Event, host_name, text
from ml.events.tls_hello import read_lone_client_hello, room_for_fingerprints
from ml.runtime.byte_spans import bytes_at, span

VERSIONS = {0x0300: "SSL 3.0", 0x0301: "TLS 1.0", 0x0302: "TLS 1.1", 0x0303: "TLS 1.2", 0x0304: "TLS 1.3"}
# A client may cut its hello into records of any size, so only the first byte of the message is certain to follow.
CLIENT_OPENING = rb"\x16\x03[\x00-\x04][\x00-\x48].\x01"
SERVER_OPENING = rb"\x16\x03[\x00-\x04]..\x02\x00..\x03"


def client_hello(message: bytes, transport: str) -> Event:
    """The columns that a ClientHello fills, but for its version. `transport` is JA4's letter for it."""
    whole = span(0, len(message))
    data = np.frombuffer(bytearray(message) + bytes(room_for_fingerprints(whole)), np.uint8)
    readings = READINGS | {"ja4": partial(_ja4, transport=transport)}
    found = zip(readings.items(), read_lone_client_hello(data, whole), strict=False)
    return {column: reading(bytes_at(data.data, stretch)) for (column, reading), stretch in found if stretch}


def _ja3(listed: bytes) -> str:
    return hashlib.md5(listed, usedforsecurity=False).hexdigest()


def _ja4(listed: bytes, transport: str = "t") -> str:
    counts, ciphers, extensions = listed.split(b" ")
    return f"{transport}{counts.decode()}_{_short_hash(ciphers)}_{_short_hash(extensions)}"


def _short_hash(listed: bytes) -> str:
    return hashlib.sha256(listed).hexdigest()[:12] if listed else "0" * 12


READINGS: dict[str, Callable[[bytes], str]] = {"name": host_name, "alpn": text, "ja3": _ja3, "ja4": _ja4}
"""The columns that `read_client_hello` gives the bytes of, in its order, and what makes text of those."""


@lru_cache(maxsize=1024)
def certificate_columns(encoded: bytes) -> Event:
    """One that breaks the rules of X.509, as malware's often do, still has its fingerprints."""
    from cryptography import x509

    found: Event = {
        "certificate_sha1": hashlib.sha1(encoded, usedforsecurity=False).hexdigest(),
        "certificate_sha256": hashlib.sha256(encoded).hexdigest(),
    }
    with suppress(*MALFORMED, TypeError, x509.InvalidVersion), warnings.catch_warnings(action="ignore"):
        certificate = x509.load_der_x509_certificate(encoded)
        found["certificate_from"] = int(certificate.not_valid_before_utc.timestamp()) * 1_000_000
        found["certificate_until"] = int(certificate.not_valid_after_utc.timestamp()) * 1_000_000
        found["certificate_subject"] = certificate.subject.rfc4514_string()
        found["certificate_issuer"] = certificate.issuer.rfc4514_string()
    return found
