"""Addresses as sixteen bytes that sort, so that a network is a range."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from ml.flows.packed_addresses import IPV4_PREFIX


def as_network(text: str) -> str:
    try:
        network = ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError("give an IPv4 or IPv6 address, or a network such as 10.0.0.0/8") from None
    return str(network[0] if network.num_addresses == 1 else network)


Network = Annotated[str, AfterValidator(as_network)]
"""An options model's field for one address or a CIDR network."""


def bounds(network: str) -> tuple[bytes, bytes]:
    """A network's first and last address."""
    parsed = ip_network(network, strict=False)
    prefix = IPV4_PREFIX * (parsed.version == 4)
    return prefix + parsed[0].packed, prefix + parsed[-1].packed


def inside(addresses: bytes, network: str) -> np.ndarray:
    """Which of the addresses from `pack_all` lie in a network."""
    (low, high), each = bounds(network), np.frombuffer(addresses, "S16")
    return (each >= low) & (each <= high)


def address_of(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
