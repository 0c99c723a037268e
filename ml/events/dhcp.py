"""DHCP leases (RFC 2131), and the prefixes that IPv6 routers advertise (RFC 4861)."""

from contextlib import suppress
from ipaddress import IPv6Network, ip_network
from socket import inet_ntoa

from ml.events.parser import MALFORMED, Parser, RecentItems, host_name

_COOKIE = b"\x63\x82\x53\x63"
_MASK, _HOST_NAME, _MESSAGE_TYPE, _FULL_NAME, _END = 1, 12, 53, 81, 255
_ACK, _RELEASE = b"\x05", b"\x07"
_ADVERTISEMENT, _PREFIX = b"\x86\0", 3
_MOST_OPTIONS = 128


class DhcpParser(Parser):
    transports = ("udp",)
    opening = b".{236}" + _COOKIE

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return (client or server)[236:240] == _COOKIE

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        # All clients without an address share one flow, which a single bad message must not end.
        with suppress(*MALFORMED):
            if data[236:240] == _COOKIE and data[2] == 6:
                self._message(data, from_client, time)
        return 0

    def _message(self, data: bytes, from_client: bool, time: int) -> None:
        options, mac, is_reply = _options(data), data[28:34].hex(":"), data[0] == 2
        # The server's answer is often in another flow, and seldom repeats the name.
        names = self.flow.shared.get("dhcp") or self.flow.shared.setdefault("dhcp", RecentItems())
        full_name = options.get(_FULL_NAME, b"\0")
        name = options.get(_HOST_NAME, b"").rstrip(b"\0") or (b"" if full_name[0] & 4 else full_name[3:])
        if name and not is_reply:
            names.put(mac, host_name(name))
        message = options.get(_MESSAGE_TYPE)
        packed = data[16:20] if any(data[16:20]) else data[12:16]
        if message in (_ACK, _RELEASE) and any(packed):
            address, mask = inet_ntoa(packed), options.get(_MASK, b"")
            self.emit(
                "dhcp",
                time,
                operation="lease" if message == _ACK else "release",
                mac=mac,
                address=address,
                name=names.get(mac) or host_name(name) or None,
                detail=network_of(f"{address}/{inet_ntoa(mask)}") if len(mask) == 4 else None,
                from_server=from_client == is_reply,
            )


class RouterAdvertisementParser(Parser):
    transports = ("icmp",)
    _reported: frozenset[bytes] = frozenset()

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return (client or server)[:2] == _ADVERTISEMENT

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        at, prefixes = 16, list[bytes]()
        while data[:2] == _ADVERTISEMENT and at + 32 <= len(data) and data[at + 1] and len(prefixes) < 8:
            if data[at] == _PREFIX and data[at + 2] <= 128:
                prefixes.append(data[at + 16 : at + 32] + data[at + 2 : at + 3])
            at += 8 * data[at + 1]
        for prefix in prefixes:
            if prefix not in self._reported:
                network = str(IPv6Network((prefix[:16], prefix[16]), strict=False))
                self.emit("dhcp", time, operation="router advertisement", detail=network, from_server=not from_client)
        self._reported = frozenset(prefixes) or self._reported
        return 0


def network_of(address_and_mask: str) -> str | None:
    try:
        return str(ip_network(address_and_mask, strict=False))
    except ValueError:
        return None


def _options(data: bytes) -> dict[int, bytes]:
    options, at = {}, 240
    for _ in range(_MOST_OPTIONS):
        if at + 1 >= len(data) or data[at] == _END:
            break
        size = 2 + data[at + 1] if data[at] else 1
        if 2 < size <= len(data) - at:
            options[data[at]] = data[at + 2 : at + size]
        at += size
    return options
