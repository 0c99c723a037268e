"""Captures flows, events and statistics from a network interface, for a local or a remote sensor."""

import time
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from app.sensors.stats import RECENT_SECONDS, SensorStats, ShedWork
from ml.flows.capture.live.capture import LiveCapture
from ml.flows.capture.live.load_shedding import Episode
from ml.flows.capture.live.packet_buffer import PacketBuffer

POLL_SECONDS = 0.5


class InterfaceCapture(LiveCapture):
    """It always meters the pieces that some models need, so that the model can change under open flows."""

    def __init__(self, interface: str, expression: str, buffer: PacketBuffer | None = None) -> None:
        super().__init__(interface, expression, pieces=True, events=True, buffer=buffer)
        self._interface = interface
        self._opened, self._polled = time.time(), time.monotonic()
        self._history = deque([(self._polled, 0, 0)])
        """Moments, with how many packets had been read and dropped by each."""

    def take(self) -> pa.Table:
        batch = self.poll(POLL_SECONDS)
        self._polled = time.monotonic()
        return batch

    def figures(self) -> SensorStats:
        counters, moment = self.counters(), time.monotonic()
        passed, dropped = counters.packets + counters.kernel_drops, counters.kernel_drops + counters.queue_drops
        (_, passed_then, dropped_then), previous = self._history[0], self._history[-1]
        self._history.append((moment, passed, dropped))
        while moment - self._history[0][0] > RECENT_SECONDS:
            self._history.popleft()
        last = counters.last_packet_time
        return SensorStats(
            source=self._interface,
            fault=self.fault(),
            packets=counters.packets,
            rate=(passed - previous[1]) / (moment - previous[0]),
            kernel_drops=counters.kernel_drops,
            queue_drops=counters.queue_drops,
            event_drops=counters.event_drops,
            shed=list(map(_shed_work, self.shedder.episodes)),
            loss=(dropped - dropped_then) / max(passed - passed_then, 1),
            open_flows=counters.open_flows,
            closed_early=counters.closed_early,
            last_packet=last,
            quiet=max(time.time() - (last.timestamp() if last else self._opened), 0),
            lag=max(moment - self._polled, counters.waited_s),
        )


def _shed_work(episode: Episode) -> ShedWork:
    first, last = (datetime.fromtimestamp(moment, UTC) for moment in (episode.first, episode.last))
    work: Any = episode.work.name.lower().replace("_", " ")
    return ShedWork(work=work, first=first, last=last, ago=max(time.time() - episode.last, 0), skipped=episode.skipped)


def leaving_out(expression: str, hosts: Iterable[str], port: int) -> str:
    """Narrow a filter to leave out one service's connections, and no other traffic that happens to use its port."""
    ends = [f"({way} host {host} and tcp {way} port {port})" for host in sorted(hosts) for way in ("src", "dst")]
    # First, because "vlan" in the user's filter shifts the offsets of all that follows it.
    parts = (ends and f"not ({' or '.join(ends)})", expression and f"({expression})")
    return " and ".join(part for part in parts if part)
