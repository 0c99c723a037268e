"""Gives flows the names and services that events have shown."""

import numpy as np
import pyarrow.compute as pc

from ml.detection.traffic_batch import Events, FlowNames, encoded_texts
from ml.flows.hash_keys import key_of, last_of_each, number
from ml.runtime.kernels import kernel

CAPACITY = 400_000
_NAMING = ("tls", "http")
_INSIDE_OTHERS = ("ntlm", "alert", "arp")
"""Kinds that say nothing of a flow's own protocol."""
_REUSE_SECONDS = 60.0
"""An event this long before a flow began belongs to an earlier connection from the same port."""


class NameCache:
    def __init__(self) -> None:
        self._handshakes, self._services, self._own_answers, self._answers = (_History() for _ in range(4))
        self._software = _History()

    def add(self, events: Events) -> None:
        if not len(events):
            return
        names = events.texts("name")
        named = events.are(*_NAMING) & names.astype(bool)
        self._handshakes.add(events.connection[named], events.seconds[named], names[named])
        own, services = ~events.are(*_INSIDE_OTHERS), events.texts("kind")
        services[events.are("service")] = events.of("service").texts("operation")
        self._services.add(events.connection[own], events.seconds[own], services[own])
        clients = events.where(events.are(*_NAMING, "ssh"))
        # JA3 changes with each connection of a browser that shuffles its extensions, so it comes last.
        distinct, codes = encoded_texts(pc.coalesce(clients["ja4"], clients["client_software"], clients["ja3"]))
        shown = distinct.astype(bool).take(codes)
        self._software.add(clients.connection[shown], clients.seconds[shown], distinct.take(codes[shown]))

        servers, owners = events.answered_addresses()
        self._own_answers.add(key_of(events.src[owners], servers), events.seconds[owners], names[owners])
        self._answers.add(key_of(servers), events.seconds[owners], names[owners])

    def names(self, flows: np.ndarray) -> FlowNames:
        if not len(self._services):
            return FlowNames.unknown(len(flows))
        connection, began, ended = flows["connection"], flows["start"], flows["end"] + 1
        name = self._handshakes.latest(connection, ended, began - _REUSE_SECONDS)
        own = self._own_answers.latest(key_of(flows["src"], flows["dst"]), began + 1)
        anyones = self._answers.latest(key_of(flows["dst"]), began + 1)
        for fallback in (own, anyones):
            name = np.where(name.astype(bool), name, fallback)
        service, software = (
            each.latest(connection, ended, began - _REUSE_SECONDS) for each in (self._services, self._software)
        )
        return FlowNames(name, service, software, anyones.astype(bool))


class _History:
    """Values by key and time. Past `CAPACITY`, each of the keys seen last keeps its latest value."""

    def __init__(self) -> None:
        self._keys, self._times, self._values = np.empty(0, np.uint64), np.empty(0), np.empty(0, object)

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, keys: np.ndarray, times: np.ndarray, values: np.ndarray) -> None:
        kept: np.ndarray | slice = slice(None)
        if len(self) > CAPACITY:
            kept = last_of_each(self._keys)[: CAPACITY // 2][::-1]
        if len(keys):
            self._keys, self._times = np.append(self._keys[kept], keys), np.append(self._times[kept], times)
            self._values = np.append(self._values[kept], values)

    def latest(self, keys: np.ndarray, until: np.ndarray, since: np.ndarray | float = -np.inf) -> np.ndarray:
        """For each key, the last value in its span of time, or None."""
        values = np.full(len(keys), None)
        if not len(self):
            return values
        numbers, count = number(np.append(self._keys, keys), len(self))
        known = np.flatnonzero(numbers[: len(self)] >= 0)
        if not len(known):
            return values
        known = known[np.argsort(self._times[known], kind="stable")]
        queries = np.argsort(until, kind="stable")
        reached = np.searchsorted(self._times[known], until[queries], "right")
        entries = np.empty(len(keys), np.int64)
        entries[queries] = _last_entries(numbers, count, known, queries + len(self), reached)
        hit = (entries >= 0) & (self._times[entries] >= since)
        values[hit] = self._values[entries[hit]]
        return values


@kernel
def _last_entries(
    numbers: np.ndarray, count: int, entries: np.ndarray, queries: np.ndarray, reached: np.ndarray
) -> np.ndarray:
    """For each query, the last entry with its key's number among as many as it has `reached`, or -1."""
    last, found, done = np.full(count, -1, np.int64), np.empty(len(queries), np.int64), 0
    for at in range(len(queries)):
        while done < reached[at]:
            last[numbers[entries[done]]] = entries[done]
            done += 1
        found[at] = last[numbers[queries[at]]]
    return found
