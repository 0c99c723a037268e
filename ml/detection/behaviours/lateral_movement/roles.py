"""Learns which hosts are domain controllers, which administer others, and which serve everyone."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ml.detection.behaviours.ports import KERBEROS
from ml.detection.event_tracking import DAY, ExpiringMap, distinct_rows, matching, tally
from ml.detection.traffic_batch import Traffic
from ml.flows.records import FlowFlag, has

_MEMORY = 35 * DAY
"""Long enough to remember a monthly round of updates."""
_COMMON_CLIENTS = 4


@dataclass
class _AdminHistory:
    first: float
    days: set[int] = field(default_factory=set)
    earlier_targets: Counter[str] = field(default_factory=Counter)
    todays_targets: Counter[str] = field(default_factory=Counter)

    def add(self, time: float, target: str) -> None:
        if (day := int((time - self.first) // DAY)) not in self.days:
            self.days = {*sorted(self.days)[-60:], day}
            for each in self.todays_targets:
                tally(self.earlier_targets, each)
            self.todays_targets = Counter()
        tally(self.todays_targets, target)


class HostRoles:
    def __init__(self, days: int, hosts: int) -> None:
        self._days, self._hosts = days, hosts
        self._controllers, self._histories, self._clients = (ExpiringMap(_MEMORY) for _ in range(3))

    def learn_controllers(self, traffic: Traffic) -> None:
        """A controller answers Kerberos, or is itself called for replication."""
        flows = traffic.flows.compress(traffic.flows["port"] == KERBEROS)
        if len(flows):
            answered = ~has(flows, FlowFlag.FAILED | FlowFlag.REPLY) & (flows["dst_bytes"] > 0)
            for host in np.unique(flows["dst"][answered]).tolist():
                self._controllers.put(traffic.addresses.text(host), traffic.now)
        if len(calls := traffic.events.of("rpc")):
            for _, last, host in distinct_rows(calls.where(matching(calls, "interface", "^drsuapi$")), "dst_ip"):
                self._controllers.put(host, last)
        for each in (self._controllers, self._histories, self._clients):
            each.expire(traffic.now - DAY)

    def is_controller(self, host: str, time: float) -> bool:
        return bool(self._controllers.get(host, time))

    def add_client(self, server: str, use: object, client: str, time: float) -> None:
        clients = self._clients.put((server, use), time, self._clients.get((server, use), time) or set())
        if len(clients) < _COMMON_CLIENTS:
            clients.add(client)

    def serves_many(self, server: str, use: object, time: float) -> bool:
        """Such as the collector of event logs, which every computer calls by WinRM."""
        return len(self._clients.get((server, use), time) or ()) >= _COMMON_CLIENTS

    def is_usual(self, client: str, server: str, step: str, technique: str, time: float) -> bool:
        """Note an action, and say whether earlier days showed the client doing the same, or administering many."""
        usual = False
        for name, hosts in (((client, step), self._hosts), ((client, server, technique), 1)):
            history = self._histories.put(name, time, self._histories.get(name, time) or _AdminHistory(time))
            history.add(time, server)
            usual |= len(history.days) > self._days and len(history.earlier_targets) >= hosts
        return usual
