"""DNS (RFC 1035), and the local name services that share its format: mDNS, LLMNR and NBNS."""

import re
from collections.abc import Iterator
from contextlib import suppress
from socket import AF_INET6, inet_ntoa, inet_ntop
from struct import Struct
from typing import Any

from ml.events.parser import MALFORMED, Event, ParsedFlow, Parser, RecentItems
from ml.events.table import MOST_ANSWERS

TYPES = {
    **{1: "A", 2: "NS", 5: "CNAME", 6: "SOA", 10: "NULL", 12: "PTR", 13: "HINFO", 15: "MX", 16: "TXT", 24: "SIG"},
    **{25: "KEY", 28: "AAAA", 29: "LOC", 33: "SRV", 35: "NAPTR", 39: "DNAME", 43: "DS", 44: "SSHFP", 46: "RRSIG"},
    **{47: "NSEC", 48: "DNSKEY", 50: "NSEC3", 52: "TLSA", 64: "SVCB", 65: "HTTPS", 99: "SPF", 249: "TKEY"},
    **{251: "IXFR", 252: "AXFR", 255: "ANY", 256: "URI", 257: "CAA"},
}
STATUSES = (
    *("NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET", "NXRRSET", "NOTAUTH"),
    *("NOTZONE", *(f"RCODE{code}" for code in range(11, 16))),
)
_LOCAL_SERVICES = {5353: "mdns", 5355: "llmnr", 137: "nbns"}
_A, _AAAA, _NB, _NBSTAT = 1, 28, 32, 33
_NAME_AT = {2: 0, 5: 0, 12: 0, 39: 0, 15: 2, 33: 6}
"""For the types whose data ends in a name, where that begins."""
_LONGEST_NAME = 255
_RESPONSE = 0x8000
_header, _record = Struct("!2xHHH").unpack_from, Struct("!H6xH").unpack_from

_LABEL = b"|".join(b"\\x%02x.{%d}" % (size, size) for size in range(1, 64))
# A header with a question or an answer, then the first name, which cannot be compressed, its type and its class.
_OPENING = re.compile(
    rb"....(?:\0[\x01-\x40]..|\0\0\0[^\0])[\0\x01].\0.(?:%b){0,127}+\0..(?:[\0\x80][\x01\x03\x04\xfe\xff])" % _LABEL,
    re.DOTALL,
).match


class DnsParser(Parser):
    """Over UDP. Either end may ask, as between two name servers, so the message says who the client is."""

    transports = ("udp",)

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._service = _LOCAL_SERVICES.get(flow.server_port)
        if not self._service and flow.server_port != 53:
            self._service = _LOCAL_SERVICES.get(flow.client_port)
        self._asked: RecentItems = flow.shared.get("dns") or flow.shared.setdefault("dns", RecentItems())
        self._latest: tuple[bytes, list[Event]] = (b"", [])

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return _OPENING(client or server) is not None

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        try:  # noqa: SIM105  (`suppress` takes longer than a question does.)
            self._message(data, self.flow.size, from_client, time)
        except MALFORMED:
            pass
        return 0

    def _message(self, data: bytes, size: int, from_client: bool, time: int) -> None:
        flags, questions, answers = _header(data)
        opening = _OPENING(data)
        if not opening:
            # A server that refuses a question need not repeat it.
            if flags & _RESPONSE and not questions and self._latest[0] == data[:2]:
                self.finish(self._latest[1].pop(), status=STATUSES[flags & 15], response_bytes=size)
            return
        end = opening.end()
        key = (self.flow.serial, data[:2], data[12:end].lower())
        waiting = self._asked.get(key)
        if flags & _RESPONSE:
            event = waiting.pop() if waiting else self._question(data, 12, time, from_client)[0]
            asked = "request_bytes" in event
            for _ in range(min(questions, 64) - 1):
                end = _name(data, end)[1] + 4
            event["status"], event["response_bytes"] = STATUSES[flags & 15], size
            event["answers"] = list(self._answers(data, end if questions else 12, answers)) if answers else []
            if asked:
                self.flow.finish(event)
                return
            if waiting is not None and not self._service:
                event["detail"] = "second answer"
            self.flow.emit(event)
            return
        at = 12
        for number in range(min(questions, MOST_ANSWERS)):
            event, at = self._question(data, at, time, not from_client)
            event["request_bytes"] = size
            if self._service == "nbns" and flags >> 11:
                event["operation"] = "release" if flags >> 11 == 6 else "registration"
            if number or self._service == "mdns":
                self.flow.emit(event)
                continue
            self.flow.begin(event)
            waiting = [*waiting[-3:], event] if waiting else [event]
            self._asked.put(key, waiting)
            self._latest = (data[:2], waiting)

    def _question(self, data: bytes, at: int, time: int, from_server: bool) -> tuple[Event, int]:
        name, at = _name(data, at)
        number = data[at] << 8 | data[at + 1]
        operation = TYPES.get(number) or f"TYPE{number}"
        event: dict[str, Any] = {"kind": "dns", "time": time, "name": name, "operation": operation}
        if from_server and self._service != "mdns":
            event["from_server"] = True
        if self._service:
            event["detail"] = self._service
            if self._service == "nbns" and number in (_NB, _NBSTAT):
                event["name"], event["operation"] = _netbios_name(name), "NB" if number == _NB else "NBSTAT"
        return event, at + 4

    def _answers(self, data: bytes, at: int, count: int) -> Iterator[str]:
        """As many as were captured."""
        with suppress(*MALFORMED):
            for _ in range(min(count, 2 * MOST_ANSWERS)):
                at = at + 2 if data[at] >= 0xC0 else _name(data, at)[1]
                number, size = _record(data, at)
                start, at = at + 10, at + 10 + size
                if at > len(data):
                    return
                if number == _A and size == 4:
                    yield inet_ntoa(data[start:at])
                elif number == _AAAA and size == 16:
                    yield inet_ntop(AF_INET6, data[start:at])
                elif self._service == "nbns":
                    if number == _NB and size >= 6:
                        yield inet_ntoa(data[start + 2 : start + 6])
                elif number in _NAME_AT:
                    yield _name(data, start + _NAME_AT[number])[0]


class DnsStreamParser(DnsParser):
    """Over TCP, where each message follows its length."""

    transports = ("tcp",)

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        opening = _OPENING(client, 2)
        return opening is not None and client[4] < 0x80 and opening.end() <= 2 + int.from_bytes(client[:2])

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        size = int.from_bytes(data[:2])
        if len(data) < 2 + min(size, 4096):
            return 0
        self._message(data[2 : 2 + min(size, 4096)], size, from_client, time)
        return 2 + size

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        if unread:
            self._message(unread[2:], int.from_bytes(unread[:2]), from_client, time)


def _name(data: bytes, at: int) -> tuple[str, int]:
    """A name, and where the field after it begins."""
    labels, after = [], 0
    for _ in range(_LONGEST_NAME // 2 + 2):
        size = data[at]
        if size == 0:
            return b".".join(labels)[:_LONGEST_NAME].lower().decode("utf-8", "backslashreplace"), after or at + 1
        if size < 64:
            at += size + 1
            labels.append(data[at - size : at])
        elif size >= 0xC0:
            after, at = after or at + 2, (size & 63) << 8 | data[at + 1]
        else:
            break
    raise ValueError("The name does not end.")


def _netbios_name(encoded: str) -> str:
    """Each half of a byte is one letter (RFC 1001). The sixteenth byte names a service, and is left out."""
    halves = [(ord(letter) - ord("a")) & 15 for letter in encoded[:30]]
    name = bytes(high << 4 | low for high, low in zip(halves[::2], halves[1::2], strict=False))
    return name.rstrip(b" \0").lower().decode("utf-8", "backslashreplace")
