"""Gathers the flows that surround an attack but do not show it, such as its retries and resets."""

import numpy as np

from ml.detection.rules.rule import RelatedFlows
from ml.flows.keys import among, key_of
from ml.flows.records import RECORD, join

_SLOT = 15.0
_KEPT_SECONDS = 120.0
_MOST = 10_000


class RelatedFlowFinder:
    """The latest candidates and the latest convicted flows."""

    def __init__(self, aftermath: RelatedFlows) -> None:
        self.aftermath = aftermath
        self._waiting = self._convicted = np.empty(0, RECORD)

    def add(self, candidates: np.ndarray, convicted: np.ndarray, now: float) -> np.ndarray:
        """The other candidates, new or recent, that ended near the start or end of a convicted flow with their key."""
        found = candidates[:0]
        if len(convicted) or len(self._convicted):
            candidates, self._waiting = join([self._waiting, candidates]), found
            candidates = candidates.compress(~among(key_of(candidates["row"]), key_of(convicted["row"])))
            convicted = join([self._convicted, convicted])
            keys, own_keys = self.aftermath.key(convicted), self.aftermath.key(candidates)
            busy = np.concatenate([_slots(keys, convicted["start"]), _slots(keys, convicted["end"])])
            around = np.concatenate([_slots(own_keys, candidates["end"] + shift) for shift in (-_SLOT, 0, _SLOT)])
            near = among(around, busy).reshape(3, -1).any(axis=0)
            found, candidates = candidates.compress(near), candidates.compress(~near)
        self._waiting = _latest(join([self._waiting, candidates[-_MOST:]]), now)
        self._convicted = _latest(convicted, now)
        return found


def _slots(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    return key_of(keys, np.floor(times / _SLOT).astype(np.int64))


def _latest(records: np.ndarray, now: float) -> np.ndarray:
    records = records[-_MOST:]
    return records.compress(records["end"] > now - _KEPT_SECONDS)
