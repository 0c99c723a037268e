"""NTLM's authenticate message (MS-NLMP), which SMB, RPC and HTTP carry. The challenge's response is never read."""

import struct
from base64 import b64decode
from contextlib import suppress

from ml.events.parser import Event, Parser, text

_AUTHENTICATE = b"NTLMSSP\0\x03\0\0\0"
_HEADER_SIZE, _UNICODE = 64, 1
_NEGOTIATE_IN_HEADER = b" TlRMTVNTUAAB"


def begin_ntlm(parser: Parser, token: bytes, time: int) -> Event | None:
    """Begin the event of the authentication in this token, if it holds one. SPNEGO may wrap it."""
    message = token[at:] if (at := token.find(_AUTHENTICATE)) >= 0 else b""
    if len(message) < _HEADER_SIZE:
        return None
    encoding = "utf-16-le" if message[60] & _UNICODE else "latin-1"
    domain, user, workstation = (
        text(message[offset : offset + size], encoding) if offset + size <= len(message) else ""
        for size, offset in struct.iter_unpack("<H2xI", message[28:52])
    )
    account = f"{domain}\\{user}" if domain and user else user
    return parser.begin("ntlm", time, account=account or None, name=workstation.lower() or None)


def begin_ntlm_in_header(parser: Parser, authorization: bytes, time: int) -> Event | None:
    scheme, _, token = authorization.partition(b" ")
    if scheme.lower() in (b"ntlm", b"negotiate"):
        with suppress(ValueError):
            return begin_ntlm(parser, b64decode(token), time)
    return None


def has_credentials(authorization: bytes) -> bool:
    """NTLM's first message holds none, and is always answered with 401."""
    return _NEGOTIATE_IN_HEADER not in authorization
