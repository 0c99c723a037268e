"""The parsers, in the order in which they are asked, with loose tests last. Kernels read TLS and HTTP before them."""

from ml.events.arp import ArpParser
from ml.events.dhcp import DhcpParser, RouterAdvertisementParser
from ml.events.dns import DnsStreamParser
from ml.events.ftp import FtpParser
from ml.events.icmp import IcmpParser
from ml.events.kerberos import KerberosParser
from ml.events.netbios import NetbiosParser
from ml.events.parser import Parser
from ml.events.quic import QuicParser
from ml.events.rpc import RpcParser
from ml.events.smb import SmbParser
from ml.events.smtp import SmtpParser
from ml.events.ssh import SshParser
from ml.events.stratum import StratumParser

PARSERS: tuple[type[Parser], ...] = (
    QuicParser,
    ArpParser,
    RouterAdvertisementParser,
    IcmpParser,
    SmbParser,
    RpcParser,
    KerberosParser,
    SshParser,
    DhcpParser,
    SmtpParser,
    FtpParser,
    StratumParser,
    DnsStreamParser,
    NetbiosParser,
)
