"""Addresses as 64-bit numbers, which are quick to compare and group.

An IPv4 address is its own value plus `IPV4`. Any other is a hash, whose high bits depend on its /64 alone. Zero stands
for a missing address.
"""

import socket
from collections.abc import Sequence
from hashlib import blake2b
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

import numpy as np
import pyarrow as pa

from ml.runtime.kernels import kernel

IPV4 = 1 << 32
HASHED = 1 << 63
HOME, MULTICAST = 1, 2
"""Bits for an address: in a home network, or multicast or broadcast."""

_HOST_BITS = 40
_REMEMBERED = 300_000
_ALWAYS_HOME = [ip_network(text) for text in ("127.0.0.0/8", "169.254.0.0/16", "::1/128", "fe80::/10")]
_MULTICAST = [ip_network(text) for text in ("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")]


class AddressCodec:
    """Turns addresses into numbers, and recently seen numbers back into addresses."""

    def __init__(self, home: Sequence[IPv4Network | IPv6Network]) -> None:
        self._names: dict[int, str] = {}
        self._older_names: dict[int, str] = {}
        self.set_home(home)

    def set_home(self, home: Sequence[IPv4Network | IPv6Network]) -> None:
        self.home = home
        self._ranges: dict[int, list[tuple[int, int, int]]] = {4: [], 6: []}
        for place, networks in ((HOME, [*home, *_ALWAYS_HOME]), (MULTICAST, _MULTICAST)):
            for network in networks:
                self._ranges[network.version].append((int(network[0]), int(network[-1]), place))

    def encode(self, column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
        """Each address's number, and its `HOME` and `MULTICAST` bits."""
        texts = (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).cast(pa.string())
        bounds, characters = text_buffers(texts)
        numbers = _parse_ipv4(bounds, characters)
        places = np.zeros(len(numbers), np.uint8)
        for low, high, place in self._ranges[4]:
            places[(numbers >= IPV4 + low) & (numbers <= IPV4 + high)] |= place
        others = np.flatnonzero((numbers == 0) & (np.diff(bounds) > 0))
        if len(others):
            distinct = texts.take(others).dictionary_encode()
            known = np.array([self._learn(text) for text in distinct.dictionary.to_pylist()], np.uint64)
            numbers[others], places[others] = known[distinct.indices.to_numpy()].T
        return numbers, places

    def at_home(self, numbers: np.ndarray) -> np.ndarray:
        """Which numbered addresses are in a home network now."""
        home = np.zeros(len(numbers), bool)
        for low, high, place in self._ranges[4]:
            if place == HOME:
                home |= (numbers >= IPV4 + low) & (numbers <= IPV4 + high)
        hashed, positions = np.unique(numbers[numbers >= HASHED], return_inverse=True)
        home[numbers >= HASHED] = np.array([self.is_home(self.name(each)) for each in hashed.tolist()], bool)[positions]
        return home

    def is_home(self, text: str) -> bool:
        try:
            address = ip_address(text)
        except ValueError:
            return False
        return any(place == HOME and low <= int(address) <= high for low, high, place in self._ranges[address.version])

    def text(self, number: int) -> str:
        """The address behind any number."""
        return self.name(int(number)) if number >= HASHED else self.ipv4(int(number))

    @staticmethod
    def ipv4(number: int) -> str:
        return socket.inet_ntoa((number - IPV4).to_bytes(4))

    def name(self, number: int) -> str:
        """The address behind a hashed number."""
        return self._names.get(number) or self._older_names.get(number, "")

    def _learn(self, text: str) -> tuple[int, int]:
        try:
            packed = socket.inet_pton(socket.AF_INET6, text)
        except (OSError, ValueError):
            prefix, place = text.encode(), 0
        else:
            prefix, value = packed[:8], int.from_bytes(packed)
            place = max((place for low, high, place in self._ranges[6] if low <= value <= high), default=0)
        network = int.from_bytes(blake2b(prefix, digest_size=3).digest())
        number = HASHED | network << _HOST_BITS | int.from_bytes(blake2b(text.encode(), digest_size=5).digest())
        if len(self._names) >= _REMEMBERED:
            self._names, self._older_names = {}, self._names
        self._names[number] = text
        return number, place


def text_buffers(texts: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """For a kernel: where each text begins, then where the last one ends, and their bytes. A null is empty."""
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    _, offsets, characters = (texts := texts.fill_null("") if texts.null_count else texts).buffers()
    bounds = np.frombuffer(offsets or bytes(4), np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return bounds - bounds[0], np.frombuffer(characters or b"", np.uint8)[bounds[0] : bounds[-1]].copy()


def ipv4_numbers(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The number of each text that is an IPv4 address, and 0 for any other."""
    return _parse_ipv4(*text_buffers(texts))


def network_of(numbers: np.ndarray, prefix: int) -> np.ndarray:
    """A number shared by the addresses of one IPv4 network of this prefix length, or of one IPv6 /64."""
    return np.where(numbers >= HASHED, numbers >> _HOST_BITS | HASHED, numbers >> (32 - prefix))


@kernel
def _parse_ipv4(bounds: np.ndarray, characters: np.ndarray) -> np.ndarray:
    numbers = np.zeros(len(bounds) - 1, np.uint64)
    for index in range(len(numbers)):
        value = part = np.int64(0)
        digits = dots = 0
        for at in range(bounds[index], bounds[index + 1]):
            character = np.int64(characters[at])
            if 48 <= character <= 57 and part * 10 + character - 48 < 256 and (part or not digits):
                part, digits = part * 10 + character - 48, digits + 1
            elif character == 46 and digits and dots < 3:
                value, part, digits, dots = value * 256 + part, np.int64(0), 0, dots + 1
            else:
                dots = 0
                break
        if dots == 3 and digits:
            numbers[index] = IPV4 + value * 256 + part
    return numbers
