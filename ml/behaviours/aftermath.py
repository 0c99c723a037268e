"""Gathers the flows that surround an attack but do not show it, such as its retries and resets."""

import numpy as np

from ml.behaviours.rule import Aftermath
from ml.flows.keys import key_of
from ml.flows.records import RECORD, join

_SLOT = 15.0
_KEPT_SECONDS = 120.0
_MOST = 20_000


class Gatherer:
    """The recent candidates, and the slots of time in which each key was attacking."""

    def __init__(self, aftermath: Aftermath) -> None:
        self.aftermath = aftermath
        self._waiting = np.empty(0, RECORD)
        self._slots, self._slot_times = np.empty(0, np.uint64), np.empty(0)

    def add(self, candidates: np.ndarray, convicted: np.ndarray, now: float) -> np.ndarray:
        """The candidates, new or recent, that ended within a slot of a convicted flow with their key."""
        if len(convicted):
            keys = self.aftermath.key(convicted)
            slots = [_slot(keys, convicted[edge] + shift) for edge in ("start", "end") for shift in (-_SLOT, 0, _SLOT)]
            times = np.concatenate([*[convicted["end"]] * len(slots), self._slot_times])
            self._slots, firsts = np.unique(np.concatenate([*slots, self._slots]), return_index=True)
            self._slot_times = times[firsts]
        found = candidates[:0]
        if len(self._slots):
            candidates, self._waiting = join([self._waiting, candidates]), found
            slots_of = _slot(self.aftermath.key(candidates), candidates["end"])
            near = self._slots.take(np.searchsorted(self._slots, slots_of), mode="clip") == slots_of
            found, candidates = candidates.compress(near), candidates.compress(~near)
        waiting = join([self._waiting, candidates[-_MOST:]])[-_MOST:]
        self._waiting = waiting.compress(waiting["end"] > now - _KEPT_SECONDS)
        recent = np.flatnonzero(self._slot_times > now - _KEPT_SECONDS)[:_MOST]
        self._slots, self._slot_times = self._slots[recent], self._slot_times[recent]
        return found


def _slot(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    return key_of(keys, np.floor(times / _SLOT).astype(np.int64))
