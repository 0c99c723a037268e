"""The packets between some hosts in a span of time, as a Wireshark filter can describe them."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from ml.flows.capture.records import SECOND

Address = IPv4Address | IPv6Address
_FIELDS = {"ip": ("ip.src", "ip.dst"), "ipv6": ("ipv6.src", "ipv6.dst")}
_ARP_FIELDS = ("arp.src.proto_ipv4", "arp.dst.proto_ipv4")


@dataclass(frozen=True)
class PacketSelection:
    """Packets in either direction. A side with no addresses stands for any host, but one side must have some."""

    sources: tuple[Address, ...]
    targets: tuple[Address, ...]
    ports: tuple[int, ...]
    """If there are any, TCP and UDP packets must use one of them."""
    first: int
    last: int
    """In microseconds since 1970, inclusive."""

    def wireshark_filter(self) -> str:
        """A display filter for the same packets."""
        ways = []
        for version, fields in [(4, _FIELDS["ip"]), (6, _FIELDS["ipv6"]), (4, _ARP_FIELDS)]:
            sides = [[each for each in side if each.version == version] for side in (self.sources, self.targets)]
            if bool(sides[0]) == bool(self.sources) and bool(sides[1]) == bool(self.targets):
                for ends in (fields, fields[::-1]):
                    ways.append(" && ".join(_one_of(end, side) for end, side in zip(ends, sides, strict=True) if side))
        parts = [f"({' || '.join(f'({way})' for way in ways)})"]
        if self.ports:
            parts.append(f"({_one_of('tcp.port', self.ports)} || {_one_of('udp.port', self.ports)} || !(tcp || udp))")
        return " && ".join([*parts, *time_terms(self.first, self.last)])


def time_terms(first: int, last: int) -> list[str]:
    """Wireshark's terms for a span of microseconds. It counts nanoseconds, so the last one is taken whole."""
    return [
        f"frame.time_epoch {relation} {moment // SECOND}.{moment % SECOND:06d}"
        for relation, moment in ((">=", first), ("<", last + 1))
    ]


def _one_of(field: str, values: Sequence[object]) -> str:
    return f"{field} == {values[0]}" if len(values) == 1 else f"{field} in {{{', '.join(map(str, values))}}}"
