"""How many of a site's hosts use a destination."""

import numpy as np

from ml.flows.hash_keys import among, key_of, number

CAPACITY = 500_000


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
        numbers, count = number(pairs, 0)
        distinct = np.empty(count, np.int64)
        distinct[numbers] = np.arange(len(pairs))
        new = distinct[~among(pairs[distinct], self._pairs)]
        kept = slice(len(self._pairs) // 2 if len(self._pairs) > CAPACITY else 0, None)
        self._pairs = np.append(self._pairs[kept], pairs[new])
        self._destinations = np.append(self._destinations[kept], destinations[new])
