"""DNS (RFC 1035): its spellings, and its framing over TCP.

DNS messages are too many for Python, so a kernel reads them: see `ml.flows.capture.payloads.dns_messages`.
"""

import re

from ml.events.parser import Parser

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
_ENOUGH = 4096
# A length, the header of a query with one question, and a name's end followed by a type and a class.
_QUERY = re.compile(rb"[\0-\x07]...[\0-\x2f].\0\x01\0.\0.\0.[^\0]{0,254}+\0..\0[\x01\x03\xff]", re.DOTALL)


class DnsStreamParser(Parser):
    """Over TCP, each message follows its length."""

    opening = _QUERY.pattern

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        query = _QUERY.match(client)
        return query is not None and query.end() <= 2 + int.from_bytes(client[:2])

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        size = int.from_bytes(data[:2])
        if len(data) < 2 + min(size, _ENOUGH):
            return 0
        self.flow.read_dns(data[2 : 2 + min(size, _ENOUGH)], size, from_client, time)
        return 2 + size

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        self.flow.read_dns(unread[2:], int.from_bytes(unread[:2]), from_client, time)
