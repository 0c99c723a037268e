"""Floods of packets that belong to no conversation: UDP, ICMP, stray TCP segments, reflection and amplification.

Sources may be forged or innocent, so the victim is the key, and all that hits it at one time is one incident.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.behaviours.packet_flood.bursts import ONE_WAY, Burst, Vector, one_way
from ml.detection.behaviours.packet_flood.totals import FloodTotals
from ml.detection.contract import TRAFFIC_PATTERN, Detector, DetectorSettings, Finding
from ml.detection.event_tracking import ExpiringMap
from ml.detection.policy import PAUSE, IncidentPolicy
from ml.detection.traffic_batch import Traffic
from ml.flows.hash_keys import among, key_of, number
from ml.flows.labels import DOS
from ml.flows.records import FlowFlag, has, join

_SLOT = 20.0
"""The seconds over which a burst is measured."""
_KEPT_SECONDS = 120.0
_MOST_KEPT = 50_000
_LEAST_SHARE = 0.2
"""Of the packets and the rate in the settings, the least that any vector needs."""


class PacketFlood(DetectorSettings, title="Packet flood"):
    """A host gets a mass of UDP, ICMP or stray TCP packets, or of answers that it never asked for."""

    packets: int = Field(
        default=1000,
        ge=200,
        le=1_000_000,
        title="Packets",
        description="The fewest packets in 20 seconds. Reflection and amplification need fewer.",
    )
    rate: float = Field(default=500, ge=50, le=1_000_000, title="Rate", description="The fewest packets a second.")


class FloodFinder:
    def __init__(self, detector: Detector, settings: PacketFlood) -> None:
        self._detector, self._settings = detector, settings
        self._kept = np.empty(0, ONE_WAY)
        self._recent: deque[np.ndarray] = deque(maxlen=int(_KEPT_SECONDS))
        self._flooded = np.empty(0, np.uint64)
        """The `_slots` that are in a flood or next to one."""
        self._floods = ExpiringMap(PAUSE, 1000)
        self._answers_seen = False

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        if not len(traffic.flows):
            return
        while self._recent and sum(map(len, self._recent)) - len(self._recent[0]) > _MOST_KEPT:
            self._recent.popleft()
        self._recent.append(traffic.flows)
        self._answers_seen = self._answers_seen or bool(_is_answered(traffic.flows).any())
        self._floods.expire(traffic.now)
        if not len(new := one_way(traffic.flows)):
            return
        earlier = self._kept.compress(~among(key_of(self._kept["row"]), key_of(new["row"])))
        flows = join([earlier, new])
        if hit := [burst.flows[:1] for burst in self._bursts(flows, len(earlier), traffic) if self._is_flood(burst)]:
            around = np.concatenate([_slots(join(hit), shift) for shift in (-1, 0, 1)])
            self._flooded = np.append(self._flooded[-_MOST_KEPT // 10 :], around)
        if len(self._flooded):
            taken = among(_slots(flows), self._flooded) & (flows["counted"] == 0)
            flows["counted"][taken] = 1
            for flood in self._add_to_floods(flows.compress(taken), traffic):
                yield self._detector.assessed(flood.assessment())
        self._kept = flows.compress(flows["end"] > traffic.now - _KEPT_SECONDS)[-_MOST_KEPT:]

    def _bursts(self, flows: np.ndarray, first_new: int, traffic: Traffic) -> Iterator[Burst]:
        """Those that have new flows, and are large enough to be worth judging."""
        sampling, fewest = traffic.coverage.sampling, self._settings.packets
        if flows["packets"].sum() < _LEAST_SHARE * fewest * sampling:
            return
        numbers, count = number(key_of(_slots(flows), flows["vector"]), first_new)
        flows, numbers = flows.compress(numbers >= 0), numbers[numbers >= 0]
        volumes = np.bincount(numbers, flows["packets"], count) / sampling / fewest
        first, last = np.full(count, np.inf), np.full(count, -np.inf)
        np.minimum.at(first, numbers, flows["end"])
        np.maximum.at(last, numbers, flows["end"])
        # A long flow's packets are spread over its own duration, and brief flows over the time that they all took.
        seconds = np.maximum(flows["end"] - flows["start"], (last - first)[numbers])
        seconds = seconds.clip(max(traffic.coverage.time_resolution, 0.01))
        speeds = np.bincount(numbers, flows["packets"] / seconds, count) / self._settings.rate
        amplified = np.bincount(numbers, flows["vector"] == Vector.AMPLIFICATION, count) > 0
        # Amplification shows by its kind, so it needs a small part of the rate.
        worthy = (volumes >= _LEAST_SHARE) & (speeds >= np.where(amplified, _LEAST_SHARE / 10, _LEAST_SHARE))
        index = np.flatnonzero(worthy[numbers])
        one_sided = sampling > 1 or bool(has(traffic.flows[-1:], FlowFlag.ONE_SIDED)[0])
        for own in _split_by(numbers, index):
            at = numbers[own[0]]
            yield Burst(
                flows.take(own), volumes[at], speeds[at], sampling, one_sided, self._answers_seen and not one_sided
            )

    def _is_flood(self, burst: Burst) -> bool:
        """A burst that looks like a flood may still be a small part of what a busy host does, or be asked for."""
        if not burst.is_flood():
            return False
        flows, victim = burst.flows, burst.flows["receiver"][0]
        around = join([part.compress((part["src"] == victim) | (part["dst"] == victim)) for part in self._recent])
        around = around.compress(
            (around["end"] >= flows["end"].min() - _SLOT) & (around["start"] <= flows["end"].max())
        )
        if burst.could_be_stream:
            # NetFlow keeps a stream's first fragments, which have its ports, apart from the rest.
            explains = around["port"] > 0 if burst.vector == Vector.FRAGMENTS else _is_answered(around)
            partners = np.where(around["src"] == victim, around["dst"], around["src"])[explains]
            if np.isin(flows["sender"], partners).mean() > 0.5:
                return False
        if burst.vector == Vector.ICMP_ANSWERS:
            # A scanner, or the source of another flood, brings errors on itself.
            sent = np.where(around["src"] == victim, around["src_packets"], around["dst_packets"])
            return bool(2 * sent.sum() < flows["packets"].sum())
        alike = np.unique(around["row"][around["protocol"] == flows["protocol"][0]])
        return bool(len(alike) - len(flows) <= 2 * flows["packets"].sum() / burst.sampling)

    def _add_to_floods(self, flows: np.ndarray, traffic: Traffic) -> list[FloodTotals]:
        changed = {}
        for own in _split_by(flows["receiver"], np.argsort(flows["end"], kind="stable")):
            for part in np.split(flows.take(own), np.flatnonzero(np.diff(flows["end"][own]) > PAUSE) + 1):
                victim, first = traffic.addresses.text(part["receiver"][0]), float(part["start"].min())
                flood = self._floods.get(victim, first) or FloodTotals(victim, first)
                flood.add(part, traffic.addresses)
                changed[self._floods.put(victim, flood.last, flood)] = True
        return list(changed)


def _slots(flows: np.ndarray, shift: int = 0) -> np.ndarray:
    return key_of(flows["receiver"], flows["protocol"], (flows["end"] // _SLOT).astype(np.int64) + shift)


def _is_answered(flows: np.ndarray) -> np.ndarray:
    return (flows["src_packets"] > 0) & (flows["dst_packets"] > 0) & ~has(flows, FlowFlag.FAILED)


def _split_by(keys: np.ndarray, index: np.ndarray) -> list[np.ndarray]:
    """Some positions, in a list for each key."""
    index = index[np.argsort(keys[index], kind="stable")]
    return np.split(index, np.flatnonzero(np.diff(keys[index])) + 1) if len(index) else []


DETECTOR = Detector(
    "packet_flood",
    IncidentPolicy(
        "packet flood",
        DOS,
        "T1498.001",
        next_step="Check the victim's link and ask the provider to filter it. If a source is yours, isolate that host.",
    ),
    PacketFlood,
    FloodFinder,
    TRAFFIC_PATTERN,
    needs=(inputs.packets,),
)
