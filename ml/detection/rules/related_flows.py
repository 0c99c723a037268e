"""Gathers the flows that surround an attack but do not show it, such as its retries and resets."""

import numpy as np

from ml.detection.rules.rule import RelatedFlows
from ml.flows.hash_keys import among, key_of
from ml.flows.records import RECORD, join

_SLOT = 15.0
_KEPT_SECONDS = 120.0
_MOST = 10_000


class RelatedFlowFinder:
    """The latest candidates and the latest matched flows."""

    def __init__(self, spec: RelatedFlows) -> None:
        self.spec = spec
        self._waiting = self._matched = np.empty(0, RECORD)

    def add(self, candidates: np.ndarray, matched: np.ndarray, now: float) -> np.ndarray:
        """The other candidates, new or recent, that ended near the start or end of a matched flow with their key."""
        found = candidates[:0]
        if len(matched) or len(self._matched):
            candidates, self._waiting = join([self._waiting, candidates]), found
            candidates = candidates.compress(~among(key_of(candidates["row"]), key_of(matched["row"])))
            matched = join([self._matched, matched])
            keys, own_keys = self.spec.key(matched), self.spec.key(candidates)
            busy = np.concatenate([_slots(keys, matched["start"]), _slots(keys, matched["end"])])
            around = np.concatenate([_slots(own_keys, candidates["end"] + shift) for shift in (-_SLOT, 0, _SLOT)])
            near = among(around, busy).reshape(3, -1).any(axis=0)
            found, candidates = candidates.compress(near), candidates.compress(~near)
        self._waiting = _latest(join([self._waiting, candidates[-_MOST:]]), now)
        self._matched = _latest(matched, now)
        return found


def _slots(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    return key_of(keys, np.floor(times / _SLOT).astype(np.int64))


def _latest(records: np.ndarray, now: float) -> np.ndarray:
    records = records[-_MOST:]
    return records.compress(records["end"] > now - _KEPT_SECONDS)
