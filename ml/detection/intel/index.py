"""Looks up whole columns of addresses and texts among a list's entries.

Nearly everything that is looked up is on no list. So a table of bits, small enough for the processor's cache, rules
most values out, and only the rest are searched for.
"""

import socket
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.detection.intel.indicators import ADDRESS, CERTIFICATE, CLIENT, DOMAIN, NETWORK, URL, networks_of, page_of
from ml.flows.addresses import HASHED, IPV4, AddressCodec, ipv4_numbers, text_buffers
from ml.flows.hash_keys import key_of
from ml.runtime.kernels import kernel

Matches = tuple[np.ndarray, np.ndarray]
"""Positions in what was looked up, and the number of the entry that each matched. A position may occur twice."""
_NONE: Matches = np.empty(0, np.int64), np.empty(0, np.int64)
_ALL_BITS = np.full(1, 255, np.uint8)
_MOST_FOLDERS = 8


class Entry(NamedTuple):
    """One value, with what every list that has it says."""

    kind: str
    value: str
    spellings: list[str]
    sources: list[str]
    notes: list[str]
    caution: str | None


def together(*matches: Matches) -> Matches:
    rows, entries = zip(_NONE, *matches, strict=True)
    return np.concatenate(rows), np.concatenate(entries)


def text_keys(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A hash of each text, and 0 for an empty one."""
    keys = np.zeros(len(texts), np.uint64)
    rows, found = _hashes(*text_buffers(texts), False, _ALL_BITS)
    keys[rows] = found
    return keys


class _KeyTable:
    def __init__(self, keys: np.ndarray, entries: np.ndarray) -> None:
        order = np.argsort(keys)
        self._keys, self._entries = keys[order], entries[order]
        bits = np.zeros(16 << len(keys).bit_length(), bool)
        bits[keys & np.uint64(len(bits) - 1)] = True
        self._bits = np.packbits(bits, bitorder="little")

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, rows: np.ndarray, keys: np.ndarray) -> Matches:
        passed = _has_bit(self._bits, keys)
        rows, keys = rows[passed], keys[passed]
        at = np.searchsorted(self._keys, keys).clip(max=len(self) - 1)
        found = self._keys[at] == keys
        return rows[found], self._entries[at[found]]

    def texts(self, texts: pa.Array | pa.ChunkedArray, *, subdomains: bool = False) -> Matches:
        if not len(self) or texts.null_count == len(texts):
            return _NONE
        return self.find(*_hashes(*text_buffers(texts), subdomains, self._bits))


class EntryIndex:
    """Numbers the distinct values of a table of `ml.detection.intel.reading.ENTRY`."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table = table.combine_chunks()
        numbers = table["value"].combine_chunks().dictionary_encode().indices.to_numpy()
        self._order = np.argsort(numbers, kind="stable")
        self._bounds = np.append(0, np.cumsum(np.bincount(numbers)))
        distinct = table.select(["kind", "value", "caution"]).take(self._order[self._bounds[:-1]])
        self._expiries = table["expires"].cast(pa.int64()).fill_null(1 << 62).to_numpy() / 1e6
        self._expires = np.zeros(len(distinct))
        np.maximum.at(self._expires, numbers, self._expiries)
        self.is_doubtful = distinct["caution"].is_valid().to_numpy()
        self.is_client = pc.equal(distinct["kind"], CLIENT).to_numpy()

        def of(*kinds: str) -> tuple[pa.ChunkedArray, np.ndarray]:
            chosen = np.flatnonzero(pc.is_in(distinct["kind"], pa.array(kinds)).to_numpy())
            return distinct["value"].take(chosen), chosen

        self.domains, self.fingerprints, self._urls = (
            _KeyTable(text_keys(values), entries) for values, entries in (of(DOMAIN), of(CLIENT, CERTIFICATE), of(URL))
        )
        urls, entries = of(URL)
        self.url_hosts = _KeyTable(text_keys(pc.replace_substring_regex(urls, "/.*", "")), entries)
        self._index_networks(*of(ADDRESS, NETWORK))

    def __len__(self) -> int:
        return len(self._expires)

    def is_current(self, entries: np.ndarray) -> np.ndarray:
        """By this machine's clock, since an expiry says until when a list's maker stands by an entry."""
        return self._expires[entries] > time.time()

    def value(self, number: int) -> str:
        return self._table["value"][self._order[self._bounds[number]]].as_py()

    def entry(self, number: int) -> Entry:
        places = self._order[self._bounds[number] : self._bounds[number + 1]]
        current = places[self._expiries[places] >= min(time.time(), self._expires[number])]
        rows = [self._table.slice(at, 1).to_pylist()[0] for at in current]
        said = (list(dict.fromkeys(row[name] for row in rows if row[name])) for name in ("spelling", "source", "note"))
        return Entry(rows[0]["kind"], rows[0]["value"], next(said), next(said), next(said), rows[0]["caution"])

    def addresses(self, numbers: np.ndarray, book: AddressCodec) -> Matches:
        """Of addresses as `book` numbers them."""
        found = self._ipv4(numbers)
        if self._ipv6_networks and len(rows := np.flatnonzero(numbers >= HASHED)):
            distinct, places = np.unique(numbers[rows], return_inverse=True)
            return together(found, self._ipv6([book.name(each) for each in distinct.tolist()], rows, places))
        return found

    def written_addresses(self, texts: pa.Array | pa.ChunkedArray) -> Matches:
        """Of texts, some of which are addresses."""
        found = self._ipv4(ipv4_numbers(texts)) if self._lengths and len(texts) else _NONE
        if self._ipv6_networks and len(texts):
            rows = np.flatnonzero(np.asarray(pc.match_substring(texts, ":").fill_null(False)))
            distinct = pa.chunked_array([texts.take(rows)]).combine_chunks().dictionary_encode()
            return together(found, self._ipv6(distinct.dictionary.to_pylist(), rows, distinct.indices.to_numpy()))
        return found

    def urls(self, hosts: pa.ChunkedArray, targets: pa.ChunkedArray) -> Matches:
        """An entry matches its page with any query unless it has one, and all below it if it ends in a slash."""
        rows, wanted, owners = self.url_hosts.texts(hosts)[0], [], []
        for row, host, target in zip(rows, hosts.take(rows).to_pylist(), targets.take(rows).to_pylist(), strict=True):
            path = (page := page_of(target or "")).partition("?")[0]
            folders = path.split("/", _MOST_FOLDERS)[:-1]
            pages = {page, path, *("/".join(folders[:depth]) + "/" for depth in range(2, len(folders) + 1))}
            wanted += [host + each for each in pages]
            owners += [row] * len(pages)
        at, entries = self._urls.texts(pa.array(wanted, pa.string()))
        return np.array(owners, np.int64)[at], entries

    def _index_networks(self, values: pa.ChunkedArray, entries: np.ndarray) -> None:
        numbers = ipv4_numbers(values)
        single, others = numbers > 0, []
        self._ipv6_networks: defaultdict[int, dict[int, int]] = defaultdict(dict)
        blocks = np.zeros(1 << 24, bool)
        blocks[(numbers[single] - IPV4) >> 8] = True
        for value, entry in zip(values.filter(~single).to_pylist(), entries[~single].tolist(), strict=True):
            for network in networks_of(value):
                first, spare = int(network.network_address), network.max_prefixlen - network.prefixlen
                if network.version == 6:
                    self._ipv6_networks[spare][first >> spare] = entry
                else:
                    others.append(((IPV4 + first) >> spare, spare, entry))
                    blocks[first >> 8 : ((first + (1 << spare) - 1) >> 8) + 1] = True
        # The bit of IPV4 stays above a prefix, so prefixes of different lengths never have the same number.
        prefixes, spares, owners = np.array(others, np.int64).reshape(-1, 3).T
        keys = key_of(np.append(numbers[single], prefixes.astype(np.uint64)))
        self._networks = _KeyTable(keys, np.append(entries[single], owners))
        self._lengths = sorted({32 - spare for spare in spares.tolist()} | ({32} if single.any() else set()))
        self._blocks = np.packbits(blocks, bitorder="little")

    def _ipv4(self, numbers: np.ndarray) -> Matches:
        rows = np.flatnonzero(_has_bit(self._blocks, numbers >> 8) & (numbers >> 32 == 1))
        numbers = numbers[rows]
        lengths = self._lengths if len(rows) else ()
        return together(*(self._networks.find(rows, key_of(numbers >> (32 - length))) for length in lengths))

    def _ipv6(self, texts: list[str], rows: np.ndarray, places: np.ndarray) -> Matches:
        """`places` says which of the distinct `texts` each of `rows` has."""
        values = [0] * len(texts)
        for at, text in enumerate(texts):
            with suppress(OSError, ValueError):
                values[at] = int.from_bytes(socket.inet_pton(socket.AF_INET6, text))
        matches = []
        for spare, networks in self._ipv6_networks.items():
            entries = np.array([networks.get(value >> spare, -1) if value else -1 for value in values], np.int64)[
                places
            ]
            matches.append((rows[entries >= 0], entries[entries >= 0]))
        return together(*matches)


@kernel
def _has_bit(bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
    found = np.empty(len(keys), np.bool_)
    for index in range(len(keys)):
        bit = np.int64(keys[index] & np.uint64(8 * len(bits) - 1))
        found[index] = bits[bit >> 3] >> (bit & 7) & 1
    return found


@kernel
def _hashes(bounds: np.ndarray, characters: np.ndarray, suffixes: bool, bits: np.ndarray) -> Matches:
    """The rows and hashes of the texts, and with `suffixes` of all that follows each dot, whose bits are set.

    A text is hashed from its end, so that one pass gives every suffix.
    """
    room = len(bounds)
    if suffixes:
        for at in range(bounds[0], bounds[-1]):
            room += characters[at] == 46
    rows, keys, count = np.empty(room, np.int64), np.empty(room, np.uint64), 0
    for row in range(len(bounds) - 1):
        state = np.uint64(0xCBF29CE484222325)
        for at in range(bounds[row + 1] - 1, bounds[row] - 1, -1):
            state = (state ^ np.uint64(characters[at])) * np.uint64(0x100000001B3)
            if at == bounds[row] or (suffixes and characters[at - 1] == 46):
                key = state ^ (state >> np.uint64(32))
                bit = np.int64(key & np.uint64(8 * len(bits) - 1))
                rows[count], keys[count] = row, key
                count += bits[bit >> 3] >> (bit & 7) & 1
    return rows[:count], keys[:count]
