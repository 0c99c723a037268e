"""Recognises peer-to-peer clients, which call many outside hosts on ports that those chose themselves.

Their calls to peers that have left look like a sweep, their keep-alives like beacons, and their seeding like theft.
"""

import numpy as np

from ml.detection.prevalence import Prevalence, distinct_under
from ml.flows.hash_keys import key_of
from ml.flows.records import RECORD, FlowFlag, has, join

_PEERS = 25
_RECENT_PEERS, _RECENT_SECONDS, _MOST_RECENT = 12, 1800.0, 5000


def is_one_of_many_peers(channels: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Which of the `odd` channels are from a client that has many on odd ports: on many ports, or on this one."""
    on_port = distinct_under(key_of(channels["src"], channels["port"]), channels["channel"])
    ports = np.zeros(len(channels), np.int64)
    ports[odd] = distinct_under(channels["src"][odd], channels["port"][odd])
    return odd & (np.maximum(on_port, ports) >= _PEERS)


class PeerPorts:
    """The high ports outside on which each home host has been answered."""

    def __init__(self) -> None:
        self._ports = Prevalence()

    def add(self, flows: np.ndarray) -> None:
        answered = _is_answered_peer(flows) & has(flows, FlowFlag.FROM_HOME) & ~has(flows, FlowFlag.TO_MANY)
        self._ports.add(flows["port"][answered].astype(np.uint64), flows["src"][answered])

    def are_many(self, host: int) -> bool:
        return self._ports.hosts(host) >= _PEERS


class RecentPeers:
    """The latest answered calls to peers. A sweep keeps to a few ports and mostly fails, so it cannot excuse itself."""

    def __init__(self) -> None:
        self._earlier = self._latest = np.empty(0, RECORD)

    def add(self, flows: np.ndarray) -> None:
        answered = flows.compress(_is_answered_peer(flows))
        if len(answered):
            self._earlier, self._latest = join([self._earlier, self._latest])[-_MOST_RECENT:], answered

    def explains(self, flows: np.ndarray) -> np.ndarray:
        """Which flows are calls to peers, by a host that was answered on many ports of many hosts at the time."""
        explained = _may_be_peer(flows)
        for source in np.unique(flows["src"][explained]):
            own = flows["src"] == source
            calls = join([part.compress(part["src"] == source) for part in (self._earlier, self._latest)])
            since, until = flows["end"][own].min() - _RECENT_SECONDS, flows["end"][own].max() + _RECENT_SECONDS
            calls = calls.compress((calls["end"] >= since) & (calls["end"] <= until))
            if min(len(np.unique(calls[name])) for name in ("port", "dst")) < _RECENT_PEERS:
                explained &= ~own
        return explained


def _may_be_peer(flows: np.ndarray) -> np.ndarray:
    return (flows["port"] >= 1024) & ~has(flows, FlowFlag.TO_HOME)


def _is_answered_peer(flows: np.ndarray) -> np.ndarray:
    return _may_be_peer(flows) & ~has(flows, FlowFlag.FAILED | FlowFlag.REPLY)
