"""TLS handshakes: the hellos, the client's JA3 and JA4 fingerprints, and the server's certificate where it is clear."""

import hashlib
import re
import struct
import warnings
from contextlib import suppress
from functools import lru_cache

from ml.events.parser import LONGEST_MESSAGE, MALFORMED, Event, ParsedFlow, Parser, host_name, text

VERSIONS = {0x0300: "SSL 3.0", 0x0301: "TLS 1.0", 0x0302: "TLS 1.1", 0x0303: "TLS 1.2", 0x0304: "TLS 1.3"}
_JA4_VERSIONS = {0x0002: "s2", 0x0300: "s3", 0x0301: "10", 0x0302: "11", 0x0303: "12", 0x0304: "13"}
_GREASE = frozenset(range(0x0A0A, 0x10000, 0x1010))
"""Values that clients send at random to keep servers tolerant (RFC 8701). Fingerprints leave them out."""
_ALERT, _HANDSHAKE = 21, 22
_CLIENT_HELLO, _SERVER_HELLO, _CERTIFICATE = 1, 2, 11
_SERVER_NAME, _GROUPS, _POINT_FORMATS, _SIGNATURES, _ALPN, _SUPPORTED_VERSIONS = 0, 10, 11, 13, 16, 43
_MOST_EXTENSIONS = 256
_pair = struct.Struct("!HH").unpack_from
# A client may cut its hello into records of any size, so only the first byte of the message is certain to follow.
_CLIENT_OPENING = re.compile(rb"\x16\x03[\x00-\x04][\x00-\x48].\x01", re.DOTALL).match
_SERVER_OPENING = re.compile(rb"\x16\x03[\x00-\x04]..\x02\x00..\x03", re.DOTALL).match


class TlsParser(Parser):
    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._event: Event | None = None
        self._messages = [b"", b""]
        """The server's and the client's handshake bytes that do not yet make a whole message."""
        self._has_hello = False

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return bool(_CLIENT_OPENING(client) or _SERVER_OPENING(server))

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        if self._event is None:
            self._event = self.begin("tls", time)
        if len(data) < 5:
            return 0
        end = 5 + (data[3] << 8 | data[4])
        if from_client and (self._has_hello or data[0] != _HANDSHAKE):
            return end
        if data[0] != _HANDSHAKE:
            if data[0] != _ALERT:  # A warning may come before the hello.
                self.flow.stop()
            return end
        if len(data) < end:
            return 0
        self._handshake(self._messages[from_client] + data[5:end], from_client, self._event)
        return end

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        messages = self._messages[from_client] + unread[5:]
        if self._event is None:
            self.flow.stop()
        elif from_client:
            if not self._has_hello and messages[:1] == b"\x01":
                self._event |= client_hello(messages, "t")
            self._has_hello = True
        else:
            self._handshake(messages, False, self._event)
            self.flow.stop()

    def _handshake(self, messages: bytes, from_client: bool, event: Event) -> None:
        while len(messages) >= 4:
            kind, end = messages[0], 4 + int.from_bytes(messages[1:4])
            if kind == _CERTIFICATE and not from_client:
                # The first certificate is the server's own, and the rest of the chain need not arrive.
                end = 10 + int.from_bytes(messages[7:10])
            if len(messages) < end:
                break
            message, messages = messages[:end], messages[end:]
            if from_client:
                if kind == _CLIENT_HELLO:
                    # The server's choice of version stands, if its hello was captured first.
                    event |= client_hello(message, "t") | event
                self._has_hello = True
                return
            if kind == _SERVER_HELLO:
                version = _chosen_version(message)
                # Drafts of TLS 1.3 have higher numbers than it. They too encrypt the certificate.
                event["operation"] = VERSIONS.get(min(version, 0x0304))
                if version <= 0x0303:
                    continue
            elif kind == _CERTIFICATE:
                event |= _certificate(message[10:])
            self.flow.stop()
            return
        self._messages[from_client] = messages
        self.flow.keeps(len(self._messages[0]) + len(self._messages[1]))
        if len(messages) > LONGEST_MESSAGE // 2:
            self.flow.stop()


def client_hello(message: bytes, transport: str) -> Event:
    """The columns that a ClientHello fills. `transport` is JA4's letter for it. A cut hello has no fingerprints."""
    found: Event = {}
    with suppress(*MALFORMED):
        version = message[4] << 8 | message[5]
        at = 39 + message[38]
        end = at + 2 + (message[at] << 8 | message[at + 1])
        ciphers = _numbers(message[at + 2 : end])
        kinds, extensions = _extensions(message, end + 1 + message[end])
        name = extensions.get(_SERVER_NAME, b"")
        if len(name) > 5:
            found["name"] = host_name(name[5 : 5 + (name[3] << 8 | name[4])])
        offered = extensions.get(_ALPN, b"")
        alpn = offered[3 : 3 + offered[2]] if len(offered) > 2 else b""
        if alpn:
            found["alpn"] = text(alpn)
        if len(message) < 4 + int.from_bytes(message[1:4]):
            return found
        highest = max(_numbers(extensions.get(_SUPPORTED_VERSIONS, b"")[1:]), default=version)
        found["operation"] = VERSIONS.get(min(highest, 0x0304))
        groups, formats = _numbers(extensions.get(_GROUPS, b"")[2:]), extensions.get(_POINT_FORMATS, b"")[1:]
        found["ja3"] = _ja3(version, ciphers, kinds, groups, formats)
        signatures = _numbers(extensions.get(_SIGNATURES, b"")[2:])
        found["ja4"] = transport + _ja4(highest, ciphers, tuple(sorted(kinds)), signatures, alpn)
    return found


def _extensions(message: bytes, at: int) -> tuple[tuple[int, ...], dict[int, bytes]]:
    """The types in order, without GREASE, and the data of those that are whole."""
    kinds, extensions, at, end = [], {}, at + 2, len(message)
    for _ in range(_MOST_EXTENSIONS):
        if at + 4 > end:
            break
        kind, size = _pair(message, at)
        at += 4 + size
        if at <= end and kind not in _GREASE:
            kinds.append(kind)
            extensions[kind] = message[at - size : at]
    return tuple(kinds), extensions


def _chosen_version(message: bytes) -> int:
    chosen = _extensions(message, 42 + message[38])[1].get(_SUPPORTED_VERSIONS)
    return int.from_bytes(chosen or message[4:6])


@lru_cache(maxsize=128)
def _numbers(data: bytes) -> tuple[int, ...]:
    """A list of 16-bit numbers, without GREASE. Clients are few, so the same lists come again and again."""
    return tuple(number for number in struct.unpack_from(f"!{len(data) // 2}H", data) if number not in _GREASE)


@lru_cache(maxsize=128)
def _ja3(version: int, *lists: tuple[int, ...] | bytes) -> str:
    return hashlib.md5(f"{version},{','.join(map(_dashed, lists))}".encode(), usedforsecurity=False).hexdigest()


@lru_cache(maxsize=128)
def _dashed(numbers: tuple[int, ...] | bytes) -> str:
    return "-".join(map(str, numbers))


@lru_cache(maxsize=128)
def _ja4(
    version: int, ciphers: tuple[int, ...], kinds: tuple[int, ...], signatures: tuple[int, ...], alpn: bytes
) -> str:
    """All of JA4 but its first letter. `kinds` is sorted."""
    ends = alpn[:1] + alpn[-1:]
    protocol = ends.decode() if ends.isalnum() else ends.hex()[::3] or "00"
    named = "d" if _SERVER_NAME in kinds else "i"
    counts = f"{_JA4_VERSIONS.get(version, '00')}{named}{min(len(ciphers), 99):02}{min(len(kinds), 99):02}{protocol}"
    extensions = _hexadecimal([kind for kind in kinds if kind not in (_SERVER_NAME, _ALPN)])
    if extensions and signatures:
        extensions += "_" + _hexadecimal(list(signatures))
    return f"{counts}_{_short_hash(_hexadecimal(sorted(ciphers)))}_{_short_hash(extensions)}"


def _hexadecimal(numbers: list[int]) -> str:
    return ",".join(f"{number:04x}" for number in numbers)


def _short_hash(listed: str) -> str:
    return hashlib.sha256(listed.encode()).hexdigest()[:12] if listed else "0" * 12


@lru_cache(maxsize=1024)
def _certificate(encoded: bytes) -> Event:
    """One that breaks the rules of X.509, as malware's often do, still has its fingerprints."""
    from cryptography import x509

    if not encoded:
        return {}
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
