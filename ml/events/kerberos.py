"""Requests for Kerberos tickets (RFC 4120) with their replies. Nothing that is encrypted is kept."""

import re
from contextlib import suppress
from typing import Any

from ml.events.parser import MALFORMED, Event, Parser, text
from ml.events.table import FAILURE, SUCCESS

ASKS_AGAIN = ("KDC_ERR_PREAUTH_REQUIRED", "KRB_ERR_RESPONSE_TOO_BIG", "KDC_ERR_MORE_PREAUTH_DATA_REQUIRED")
"""Errors that are an ordinary step of a login, and so no failure."""
_KDC_ERRORS = """NONE NAME_EXP SERVICE_EXP BAD_PVNO C_OLD_MAST_KVNO S_OLD_MAST_KVNO C_PRINCIPAL_UNKNOWN
    S_PRINCIPAL_UNKNOWN PRINCIPAL_NOT_UNIQUE NULL_KEY CANNOT_POSTDATE NEVER_VALID POLICY BADOPTION ETYPE_NOSUPP
    SUMTYPE_NOSUPP PADATA_TYPE_NOSUPP TRTYPE_NOSUPP CLIENT_REVOKED SERVICE_REVOKED TGT_REVOKED CLIENT_NOTYET
    SERVICE_NOTYET KEY_EXPIRED PREAUTH_FAILED PREAUTH_REQUIRED SERVER_NOMATCH MUST_USE_USER2USER PATH_NOT_ACCEPTED
    SVC_UNAVAILABLE"""
_SERVICE_ERRORS = "BAD_INTEGRITY TKT_EXPIRED TKT_NYV REPEAT NOT_US BADMATCH SKEW BADADDR BADVERSION MSG_TYPE MODIFIED"
_ERRORS = {
    **{code: f"KDC_ERR_{name}" for code, name in enumerate(_KDC_ERRORS.split())},
    **{code: f"KRB_AP_ERR_{name}" for code, name in enumerate(_SERVICE_ERRORS.split(), 31)},
    **{52: ASKS_AGAIN[1], 60: "KRB_ERR_GENERIC", 68: "KDC_ERR_WRONG_REALM", 91: ASKS_AGAIN[2]},
}
_CIPHERS = {
    **{1: "des-cbc-crc", 3: "des-cbc-md5", 16: "des3-cbc-sha1", 23: "rc4-hmac", 24: "rc4-hmac-exp"},
    **{17: "aes128-cts-hmac-sha1-96", 18: "aes256-cts-hmac-sha1-96"},
    **{19: "aes128-cts-hmac-sha256-128", 20: "aes256-cts-hmac-sha384-192"},
}
_REQUESTS, _REPLIES, _ERROR = {0x6A: "AS", 0x6C: "TGS"}, {0x6B: "AS", 0x6D: "TGS"}, 0x7E
_LENGTH = rb"(?:[\0-\x7f]|\x81.|\x82..|\x83...|\x84....)"
_OPENING = rb"(?:\0...)?[%b]" + _LENGTH + rb"\x30" + _LENGTH + rb"[\xa0\xa1]\x03\x02\x01\x05"
_REQUEST, _REPLY = (re.compile(_OPENING % tags, re.DOTALL).match for tags in (rb"\x6a\x6c", rb"\x6b\x6d\x7e"))
_MOST_ITEMS = 16


class KerberosParser(Parser):
    transports = ("tcp", "udp")
    opening = _OPENING % rb"\x6a-\x7e"
    _request: Event | None = None

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return bool(_REQUEST(client) or _REPLY(server))

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        if self.flow.transport == "udp":
            self._message(data, time)
            return 0
        size = 4 + int.from_bytes(data[:4])
        if len(data) < size:
            return 0
        self._message(data[4:size], time)
        return size

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        """A reply names the account and the ticket's cipher near its start, so one that was cut is still of use."""
        self._message(unread[4:], time)

    def _message(self, data: bytes, time: int) -> None:
        with suppress(*MALFORMED):
            if _REQUEST(data):
                event = self._request = self.begin("kerberos", time, operation=_REQUESTS[data[0]])
                body = _fields(_fields(_content(data))[4])
                event |= _names(body.get(1), body.get(2), body.get(3))
            elif _REPLY(data):
                event, self._request = self._request or self.begin("kerberos", time), None
                fields = _fields(_content(data))
                (_read_error if data[0] == _ERROR else _read_ticket)(event, fields)
                self.finish(event, operation=event.get("operation") or _REPLIES.get(data[0]))


def _read_error(event: Event, fields: dict[int, bytes]) -> None:
    code = int.from_bytes(_content(fields[6])[:4])
    event |= _names(fields.get(8), fields.get(7), fields.get(10)) | event
    event["status"] = _ERRORS.get(code) or str(code)
    event["outcome"] = None if event["status"] in ASKS_AGAIN else FAILURE


def _read_ticket(event: Event, fields: dict[int, bytes]) -> None:
    event["outcome"] = SUCCESS
    event |= _names(fields.get(4), fields.get(3), None) | event
    ticket = _fields(_content(fields[5]))
    event |= _names(None, None, ticket.get(2)) | event
    cipher = int.from_bytes(_content(_fields(ticket[3])[0])[:4], signed=True)
    event["detail"] = _CIPHERS.get(cipher) or str(cipher)


def _names(client: bytes | None, realm: bytes | None, service: bytes | None) -> dict[str, Any]:
    found = {}
    if client and realm:
        name = _principal(client)
        found["account"] = name if "@" in name else f"{name}@{text(_content(realm))}"
    if service:
        found["resource"] = _principal(service)
    return found


def _principal(encoded: bytes) -> str:
    return text(b"/".join(part for _, part in _items(_content(_fields(encoded)[1]))))


def _items(data: bytes, most: int = _MOST_ITEMS) -> list[tuple[int, bytes]]:
    """The tags and contents of consecutive DER values. The last content may be cut short."""
    items: list[tuple[int, bytes]] = []
    at = 0
    while at + 2 <= len(data) and len(items) < most:
        start, size = at + 2, data[at + 1]
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(data[at + 2 : start][:4])
        items.append((data[at], data[start : start + size]))
        at = start + size
    return items


def _content(data: bytes) -> bytes:
    return _items(data, 1)[0][1]


def _fields(sequence: bytes) -> dict[int, bytes]:
    """A sequence's fields, still encoded, by their numbers."""
    return {tag & 0x1F: content for tag, content in _items(_content(sequence))}
