"""Recognises peer-to-peer clients, whose calls to peers that have left look like a sweep of the usual port."""

import numpy as np

from ml.flows.records import RECORD, FlowFlag, has, join

_PEER_PORTS = 12
_SECONDS = 1800.0
_MOST = 5000


class PeerToPeerHosts:
    """The latest answered calls to high ports outside. Peers choose their own ports, while a sweep keeps to a few."""

    def __init__(self) -> None:
        self._earlier = self._latest = np.empty(0, RECORD)

    def add(self, flows: np.ndarray) -> None:
        answered = flows.compress(_may_be_peer(flows) & ~has(flows, FlowFlag.FAILED | FlowFlag.REPLY))
        if len(answered):
            self._earlier, self._latest = join([self._earlier, self._latest])[-_MOST:], answered

    def explains(self, flows: np.ndarray) -> np.ndarray:
        """Which flows are calls to peers, by a host that was answered on many ports of many hosts at the time."""
        explained = _may_be_peer(flows)
        for source in np.unique(flows["src"][explained]):
            own = flows["src"] == source
            calls = join([part.compress(part["src"] == source) for part in (self._earlier, self._latest)])
            times = flows["end"][own]
            calls = calls.compress((calls["end"] >= times.min() - _SECONDS) & (calls["end"] <= times.max() + _SECONDS))
            if min(len(np.unique(calls[name])) for name in ("port", "dst")) < _PEER_PORTS:
                explained &= ~own
        return explained


def _may_be_peer(flows: np.ndarray) -> np.ndarray:
    return (flows["port"] >= 1024) & ~has(flows, FlowFlag.TO_HOME)
