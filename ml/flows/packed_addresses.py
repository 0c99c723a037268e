"""Addresses packed into sixteen bytes, with IPv4 as IPv4-mapped IPv6."""

import socket
from collections.abc import Iterable

NO_ONE_HOST = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/127", "fe80::/10", "ff00::/8")
"""Unspecified, loopback, link-local, multicast and broadcast networks, which mean the same at every site."""

IPV4_PREFIX = bytes(10) + b"\xff\xff"


def packed(address: str) -> bytes | None:
    """None for text that is not an IP address, such as the hardware address that some sensors log."""
    try:
        if ":" in address:
            return socket.inet_pton(socket.AF_INET6, address)
        return IPV4_PREFIX + socket.inet_pton(socket.AF_INET, address)
    except (OSError, ValueError):
        return None


def pack_all(addresses: Iterable[str]) -> bytes:
    """The packed addresses, concatenated. Text that is not an IP address is packed as zeros."""
    return b"".join(packed(address) or bytes(16) for address in addresses)
