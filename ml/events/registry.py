"""The parsers, in the order in which they are asked. The commonest protocols come first, and loose tests last."""

from ml.events.arp import ArpParser
from ml.events.dns import DnsStreamParser
from ml.events.http import HttpParser
from ml.events.icmp import IcmpParser
from ml.events.parser import Parser
from ml.events.quic import QuicParser
from ml.events.tls import TlsParser

PARSERS: tuple[type[Parser], ...] = (
    TlsParser,
    HttpParser,
    QuicParser,
    ArpParser,
    IcmpParser,
    DnsStreamParser,
)
