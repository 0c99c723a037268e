"""Sweeps in which most hosts answer, and sweeps of small subnets.

One round of a monitor looks just the same, so the verdict waits to see whether the source comes round again.
"""

import numpy as np

from ml.detection.event_tracking import DAY, ExpiringMap
from ml.detection.rules.rule import Rule, WindowSpec, by_source_and_subnet
from ml.detection.rules.tracker import RuleTracker
from ml.detection.rules.windows import Windows
from ml.detection.traffic_batch import Traffic
from ml.flows.hash_keys import key_of
from ml.flows.records import FlowFlag, has, join
from ml.flows.table import ARP

WAIT = 660.0
"""Two rounds of a monitor that checks every five minutes, and some slack."""
_RETRY_SECONDS = 20.0
_MOST_KEYS, _MOST_PROBES = 256, 1024


class SinglePassSweeps:
    def __init__(self, hosts: int) -> None:
        few = max(hosts * 3 // 4, 5)

        def covers_a_range(windows: Windows) -> np.ndarray:
            """A few addresses must be consecutive. Many may come in any order, unless a router's ARP could do that."""
            consecutive = np.ptp(windows["dst"], axis=1) <= 1.25 * windows.size
            many = (windows.size > few) & (windows.last("protocol") != ARP)
            return (windows.distinct("dst") == windows.size) & (consecutive | many)

        specs = WindowSpec(few, 20), WindowSpec(4 * few, 120)
        self._tracker = RuleTracker(Rule(_is_probe, _key, specs, (covers_a_range,)))
        self._waiting: dict[int, np.ndarray] = {}
        """Under each key that has matched, the first match and all probes since."""
        self._known = ExpiringMap(8 * DAY)

    def add(self, traffic: Traffic) -> np.ndarray:
        """The probes of the sweeps whose wait is over."""
        probes = traffic.flows.compress(_is_probe(traffic.flows))
        found = self._tracker.add(probes)[0]
        if len(probes) and (len(found) or self._waiting):
            self._hold(found, probes)
        swept = [probes[:0]]
        for key, own in list(self._waiting.items()):
            if traffic.last or own["end"][0] + WAIT <= traffic.now:
                own = self._waiting.pop(key).compress(own["end"] <= own["end"][0] + WAIT)
                self._known.put(key, own["end"][0])
                if not _comes_round_again(own):
                    swept.append(own)
        return join(swept)

    def _hold(self, found: np.ndarray, probes: np.ndarray) -> None:
        found_keys, keys = _key(found), _key(probes)
        for key, first in zip(*(each.tolist() for each in np.unique(found_keys, return_index=True)), strict=True):
            if self._known.get(key, found["end"][first]):
                self._known.put(key, found["end"][first])
            elif key not in self._waiting and len(self._waiting) < _MOST_KEYS:
                self._waiting[key] = found.compress(found_keys == key)
        for key in self._waiting.keys() & set(keys.tolist()):
            own = self._waiting[key]
            later = (keys == key) & (probes["end"] >= own["end"][0]) & ~np.isin(probes["row"], own["row"])
            self._waiting[key] = join([own, probes.compress(later)])[:_MOST_PROBES].copy()


def _is_probe(records: np.ndarray) -> np.ndarray:
    knock = records["flags"] & (FlowFlag.OPENED | FlowFlag.TALKED) == FlowFlag.OPENED
    # A router, which usually has a subnet's first or last address, may refresh its ARP table in order.
    last_byte = records["src"] & 255
    arp = (records["protocol"] == ARP) & (last_byte != 1) & (last_byte != 254)
    asks = (has(records, FlowFlag.PING) | arp) & (records["src_packets"] <= 4)
    apart = FlowFlag.OPEN | FlowFlag.REPLY | FlowFlag.TO_MANY | FlowFlag.UNSOLICITED
    return (knock | asks) & has(records, FlowFlag.TO_HOME) & ~has(records, apart)


def _key(records: np.ndarray) -> np.ndarray:
    return key_of(by_source_and_subnet(records), records["protocol"], records["port"])


def _comes_round_again(probes: np.ndarray) -> bool:
    _, firsts, host = np.unique(probes["dst"], return_index=True, return_inverse=True)
    again = probes["start"] - probes["start"][firsts][host] > _RETRY_SECONDS
    return len(probes) > 3 * len(firsts) or len(np.unique(host[again])) >= len(firsts) / 4
