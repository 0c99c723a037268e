"""Sorts alerts, in whatever order they come, into the dossiers of their incidents."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, pairwise

import numpy as np

from ml.correlation.incident_state import Alerts, IncidentState
from ml.correlation.incidents import Incident, worst_first
from ml.detection.policy import LONG_PAUSE, VICTIM, IncidentPolicy
from ml.flows.addresses import AddressBook
from ml.flows.keys import key_of

MOST_DOSSIERS = 100_000
"""Past this many, new alerts of a family share one incident, which keeps memory bounded."""

_CROWD = 20
_SHARED_PORT = 20
_PORTS_PER_FAMILY = 4
_STRAY_SHARE, _STRAY_MARGIN = 0.05, 60.0
_FRAGMENT = 8
_REST = 0


class IncidentCorrelator:
    """Every open dossier, by family and by what its flows share."""

    def __init__(self, book: AddressBook, *, live: bool = False) -> None:
        self._book, self._live = book, live
        self._shelves: dict[tuple[str, int], list[IncidentState]] = {}
        self._serials = count(1)
        self._ports: defaultdict[str, list[int]] = defaultdict(list)
        self._crowded: defaultdict[str, set[int]] = defaultdict(set)
        self.dossiers: dict[int, IncidentState] = {}

    def add(self, kind: IncidentPolicy, alerts: Alerts, fold: tuple[str, ...] | None = None) -> np.ndarray:
        """File alerts of one family, and return the serial number of each one's dossier.

        `fold` is the fold of a behaviour that vouches for these flows, whatever their family is called.
        """
        records = alerts.records
        keys = self._keys(kind, records, fold)
        hosted = (records["src"] != 0) | (records["dst"] != 0)
        pause = kind.pause if hosted.any() else LONG_PAUSE
        serials = np.empty(len(records), np.int64)
        for index in _bouts(keys, records["start"], records["end"], pause):
            bout = alerts.take(index)
            dossier = self._dossier(kind, int(keys[index[0]]), bout.records, pause)
            dossier.add(bout, self._book)
            serials[index] = dossier.serial
        return serials

    def close(self, before: float, keep: set[int]) -> None:
        """Forget dossiers whose pause ran out before a time, apart from those with the given serial numbers."""
        for key, shelf in list(self._shelves.items()):
            for dossier in [one for one in shelf if one.last + one.kind.pause < before and one.serial not in keep]:
                shelf.remove(dossier)
                del self.dossiers[dossier.serial]
            if not shelf:
                del self._shelves[key]
                self._crowded[key[0]].discard(key[1])

    def finish(self) -> list[Incident]:
        """The incidents of a whole file, worst first."""
        self._join_fragments()
        self._adopt_strays()
        return worst_first([dossier.report() for dossier in self.dossiers.values()])

    def _keys(self, kind: IncidentPolicy, records: np.ndarray, fold: tuple[str, ...] | None) -> np.ndarray:
        keys = _fold_keys(records, fold or kind.fold)
        if fold is None and "src" in kind.fold:
            # A crowd of sources against one host is one event, and its addresses may well be forged.
            victims = _fold_keys(records, VICTIM)
            _, firsts = np.unique(key_of(keys, victims), return_index=True)
            once = np.isin(keys[firsts], _seen_at_most(keys[firsts], 2))
            victim, sources = np.unique(victims[firsts[once]], return_counts=True)
            crowded = self._crowded[kind.family]
            crowded.update(victim[sources >= _CROWD].tolist())
            in_crowd = np.isin(victims, np.fromiter(crowded, np.uint64)) & np.isin(keys, keys[firsts[once]])
            keys = np.where(in_crowd, victims, keys)
        hostless = (records["src"] == 0) & (records["dst"] == 0)
        if hostless.any():
            keys[hostless] = self._port_keys(kind.family, records["port"][hostless])
        # Flows with no time cannot be placed before or after a pause, so they are kept apart.
        return np.where(np.isnan(records["start"]), ~keys, keys)

    def _port_keys(self, family: str, ports: np.ndarray) -> np.ndarray:
        """Without hosts, a few ports that many flows share get an incident each, and the rest share one."""
        chosen = self._ports[family]
        values, counts = np.unique(ports[ports > 0], return_counts=True)
        for at in np.argsort(-counts, kind="stable")[:_PORTS_PER_FAMILY]:
            shared = counts[at] >= max(_SHARED_PORT, len(ports) / 10)
            if shared and values[at] not in chosen and len(chosen) < _PORTS_PER_FAMILY:
                chosen.append(int(values[at]))
        return np.where(np.isin(ports, chosen), ports, _REST)

    def _dossier(self, kind: IncidentPolicy, key: int, records: np.ndarray, pause: float) -> IncidentState:
        """The dossier within a pause of these flows. Where they bridge several, those become one."""
        first, last = records["start"].min(), records["end"].max()
        if len(self.dossiers) >= MOST_DOSSIERS and (kind.family, key) not in self._shelves:
            key, first = _REST, np.nan
        shelf = self._shelves.setdefault((kind.family, key), [])
        near = shelf[-1:]
        if not np.isnan(first):
            at = begin = bisect_right(shelf, last + pause, key=_first)
            while begin and shelf[begin - 1].last + pause >= first:
                begin -= 1
            near = shelf[begin:at]
        if not near:
            dossier = IncidentState(next(self._serials), kind)
            dossier.first = np.inf if np.isnan(first) else first
            insort(shelf, dossier, key=_first)
            self.dossiers[dossier.serial] = dossier
            return dossier
        # A live incident has been shown under its key, so it cannot vanish into another.
        if self._live:
            return near[-1]
        for other in near[1:]:
            self._merge(near[0], other)
            shelf.remove(other)
        return near[0]

    def _merge(self, kept: IncidentState, gone: IncidentState) -> None:
        kept.absorb(gone)
        del self.dossiers[gone.serial]

    def _join_fragments(self) -> None:
        """A slow attack's own gaps can cut off pieces that are too small to show the behaviour by themselves."""
        for shelf in self._shelves.values():
            kept = shelf[0]
            for later in shelf[1:]:
                small = min(kept.flows, later.flows) < _FRAGMENT
                if small and kept.kind.evidence and later.first - kept.last < LONG_PAUSE:
                    self._merge(kept, later)
                else:
                    kept = later

    def _adopt_strays(self) -> None:
        """A few flows between the hosts of a far larger incident, and during it, join it whatever their family."""
        by_target: defaultdict[int, list[IncidentState]] = defaultdict(list)
        for dossier in sorted(self.dossiers.values(), key=lambda one: -one.flows):
            hosts = by_target[int(dossier.targets.values[0])] if len(dossier.targets) else []
            host = next((large for large in hosts if _surrounds(large, dossier)), None)
            if host:
                self._merge(host, dossier)
            elif dossier.flows * _STRAY_SHARE >= 1:
                for target in dossier.targets.top(100)[0]:
                    by_target[target] = [*by_target[target][:49], dossier]


def _first(dossier: IncidentState) -> float:
    return dossier.first


def _fold_keys(records: np.ndarray, fold: tuple[str, ...]) -> np.ndarray:
    return key_of(np.full(len(records), len(fold) + 8 * ("src" in fold)), *(records[name] for name in fold))


def _seen_at_most(values: np.ndarray, times: int) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts <= times]


def _bouts(keys: np.ndarray, starts: np.ndarray, ends: np.ndarray, pause: float) -> Iterator[np.ndarray]:
    """The positions of flows that share a key and follow one another with no pause."""
    order = np.lexsort((starts, keys))
    for index in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        quiet = starts[index[1:]] - np.maximum.accumulate(ends[index[:-1]])
        for low, high in pairwise([0, *(np.flatnonzero(quiet > pause) + 1), len(index)]):
            yield index[low:high]


def _surrounds(large: IncidentState, small: IncidentState) -> bool:
    return bool(
        small.flows <= min(large.flows * _STRAY_SHARE, 25)
        and large.first - _STRAY_MARGIN <= small.first <= small.last <= large.last + _STRAY_MARGIN
        and large.sources.covers(small.sources)
        and large.targets.covers(small.targets)
    )
