"""How many hosts a site has, and how many of them use a destination."""

import numpy as np

from ml.flows.hash_keys import among, key_of, last_of_each, number

CAPACITY = 500_000
KNOWN_SITE = 10
"""The home hosts from which it means something that few of them use a destination."""
RARE_DESTINATION, COMMON_DESTINATION = 1.5, -2.0
"""The weights, as signs, of a destination that few hosts of such a site use, and of one that many use."""
_MOST_HOSTS = 1000


def rarity(site_hosts: int) -> float:
    """The weight of a destination that few hosts use."""
    return RARE_DESTINATION if site_hosts >= KNOWN_SITE else 1.0


def distinct_under(keys: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each row, how many distinct members the rows with its key have."""
    numbers = number(key_of(keys), 0)[0]
    return np.bincount(numbers[last_of_each(key_of(keys, members))]).take(numbers)


class SiteHosts:
    """The home hosts seen so far. Once there are a thousand, no more are noted."""

    def __init__(self) -> None:
        self.numbers = np.empty(0, np.uint64)

    def __len__(self) -> int:
        return len(self.numbers)

    def add(self, hosts: np.ndarray) -> None:
        if len(self) < _MOST_HOSTS:
            self.numbers = np.union1d(self.numbers, hosts.take(last_of_each(key_of(hosts))))


class Prevalence:
    """Distinct pairs of host and destination. Past `CAPACITY`, the older half is forgotten."""

    def __init__(self) -> None:
        self._pairs, self._destinations = np.empty(0, np.uint64), np.empty(0, np.uint64)
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._count = 0

    def add(self, hosts: np.ndarray, destinations: np.ndarray) -> None:
        self._waiting.append((key_of(hosts, destinations), destinations.copy()))
        self._count += len(hosts) + 100
        if self._count > CAPACITY // 4:
            self._settle()

    def hosts(self, destination: int) -> int:
        self._settle()
        return int(np.count_nonzero(self._destinations == destination))

    def _settle(self) -> None:
        if not self._waiting:
            return
        pairs, destinations = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._count = [], 0
        distinct = last_of_each(pairs)
        new = distinct[~among(pairs[distinct], self._pairs)]
        kept = slice(len(self._pairs) // 2 if len(self._pairs) > CAPACITY else 0, None)
        self._pairs = np.append(self._pairs[kept], pairs[new])
        self._destinations = np.append(self._destinations[kept], destinations[new])
