"""ARP (RFC 826): which hardware address claims which IPv4 address."""

from socket import inet_ntoa

from ml.events.parser import Parser, RecentItems

_ETHERNET_AND_IPV4 = b"\x08\x00\x06\x04\x00"
_OPERATIONS = {1: "request", 2: "reply"}
_REPEAT_AFTER = 60_000_000


class ArpParser(Parser):
    transports = ("arp",)

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return (client or server)[2:7] == _ETHERNET_AND_IPV4

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        mac, address = data[8:14], data[14:18]
        # A probe, from 0.0.0.0, claims nothing.
        if data[2:7] != _ETHERNET_AND_IPV4 or not any(address) or data[7] not in _OPERATIONS:
            return 0
        claims = self.flow.shared.get("arp") or self.flow.shared.setdefault("arp", RecentItems())
        reported: dict[int, int]
        owner, reported = claims.get(address) or (None, {})
        # A spoofer's request must not hide the reply that follows it.
        reported = reported if owner == mac else {}
        if data[7] not in reported or abs(time - reported[data[7]]) >= _REPEAT_AFTER:
            claims.put(address, (mac, reported | {data[7]: time}))
            claim = {"mac": mac.hex(":"), "address": inet_ntoa(address), "operation": _OPERATIONS[data[7]]}
            self.emit("arp", time, from_server=not from_client, **claim)
        return 0
