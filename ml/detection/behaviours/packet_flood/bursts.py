"""Packets that are no part of a conversation, and when a burst of them at one host is a flood."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from ml.detection.behaviours.ports import DNS, NTP
from ml.flows.addresses import network_of
from ml.flows.records import AMPLIFIERS, FlowFlag, has
from ml.flows.table import ARP, ICMP, ICMPV6, TCP, UDP

_SNMP, _QUIC = 161, 443
_COLLECTORS = (162, 514, 1514, 1812, 1813, 2055, 2056, 4739, 5140, 5514, 6343, 8125, 9995, 9996, 12201, 25826)
"""Services that take datagrams all day and need not answer."""
_STREAMS = (_QUIC, 500, 1194, 1701, *range(3478, 3482), 4500, 4789, 5001, 5004, 5201, 5247, 6081, 8801, 10000, 51820)
"""Tunnels, media and speed tests."""


class Vector(IntEnum):
    """What a flood is made of."""

    UDP = 0
    REQUESTS = 1
    """Datagrams that a busy DNS or NTP server, a resolver or a collector gets anyway."""
    AMPLIFICATION = 2
    ICMP = 3
    ICMP_ANSWERS = 4
    TCP_ANSWERS = 5
    """SYN-ACKs and resets."""
    TCP_STRAYS = 6
    """Other segments outside any connection, such as ACKs."""
    OTHER_PROTOCOL = 7
    FRAGMENTS = 8
    """Those without their first part, to which NetFlow and the meter give port 0."""


ONE_WAY = np.dtype(
    [
        *((name, "u8") for name in ("sender", "receiver", "src", "dst")),
        *((name, "f8") for name in ("start", "end", "packets", "bytes")),
        ("row", "i8"),
        ("port", "i4"),
        ("protocol", "u2"),
        ("flags", "u2"),
        ("vector", "u4"),
        ("counted", "u4"),
    ]
)
"""A flow by the direction of its packets. The receiver of an unsolicited answer is the flow's `src`."""


def one_way(flows: np.ndarray) -> np.ndarray:
    """The flows that could be part of a flood. SYNs are left to their own detector."""
    protocol, flags = flows["protocol"].copy(), flows["flags"].copy()
    tcp, icmp = protocol == TCP, (protocol == ICMP) | (protocol == ICMPV6)
    chosen = (flags & (FlowFlag.SILENT | FlowFlag.UNSOLICITED) != 0) | icmp | tcp & (flags & FlowFlag.OPENED == 0)
    inflated = _is_inflated(flows)
    chosen = (chosen | inflated) & (flags & FlowFlag.TO_MANY == 0) & (protocol != ARP)
    if not chosen.any():
        return np.empty(0, ONE_WAY)
    flows = flows.compress(chosen)
    flows["flags"][inflated[chosen]] |= FlowFlag.UNSOLICITED | FlowFlag.AMPLIFIED
    protocol, turned, silent = flows["protocol"], has(flows, FlowFlag.UNSOLICITED), has(flows, FlowFlag.SILENT)
    found = np.zeros(len(flows), ONE_WAY)
    for name in ("src", "dst", "start", "end", "row", "port", "protocol", "flags"):
        found[name] = flows[name]
    sides = {"sender": "{}", "packets": "{}_packets", "bytes": "{}_bytes"}
    for name, field in sides.items():
        found[name] = np.where(turned, flows[field.format("dst")], flows[field.format("src")])
    found["receiver"] = np.where(turned, flows["src"], flows["dst"])

    tcp, udp, icmp = protocol == TCP, protocol == UDP, (protocol == ICMP) | (protocol == ICMPV6)
    size, answer = found["bytes"] / found["packets"].clip(1), turned | has(flows, FlowFlag.REPLY)
    request = np.isin(flows["port"], (DNS, NTP)) & (size >= 12) & (turned | (size <= 200))
    only_reset = has(flows, FlowFlag.UNSERVED) & (flows["src_packets"] <= 2) | has(flows, FlowFlag.REFUSED)
    # A victim may well answer pings, but only a tunnel's answers differ from what was sent.
    echoed = np.abs(flows["dst_bytes"] / flows["dst_packets"].clip(1) - size) <= 0.02 * size
    cases = {
        Vector.FRAGMENTS: (tcp | udp) & silent & (flows["port"] == 0) & (size > 0),
        Vector.AMPLIFICATION: has(flows, FlowFlag.AMPLIFIED),
        Vector.REQUESTS: udp & (request | np.isin(flows["port"], _COLLECTORS)),
        Vector.UDP: udp,
        Vector.ICMP_ANSWERS: icmp & answer,
        Vector.ICMP: icmp & (silent | echoed),
        Vector.TCP_ANSWERS: tcp & answer & has(flows, FlowFlag.OPENED | FlowFlag.REPLY) & ~has(flows, FlowFlag.TALKED),
        Vector.TCP_STRAYS: tcp & ~has(flows, FlowFlag.OPENED) & (turned | silent | only_reset),
        Vector.OTHER_PROTOCOL: ~(tcp | icmp),
    }
    vectors = np.select(list(cases.values()), [int(vector) for vector in cases], -1)
    found["vector"] = vectors.clip(0)
    return found.compress((vectors >= 0) & (found["packets"] > 0))


def _is_inflated(flows: np.ndarray) -> np.ndarray:
    """Near the reflector, the forged requests are seen too. SNMP's bulk polls look the same, so they are left out."""
    found = (flows["protocol"] == UDP) & (flows["dst_bytes"] >= 1000) & (flows["dst_bytes"] >= 15 * flows["src_bytes"])
    if found.any():
        found[found] = np.isin(flows["port"][found], list(AMPLIFIERS.keys() - {_SNMP}))
    return found


@dataclass(frozen=True)
class Burst:
    """The `ONE_WAY` flows of one vector that reached one host in a few seconds."""

    flows: np.ndarray
    volume: float
    """The packets seen, as a multiple of the fewest that make a flood."""
    speed: float
    """The same for the packets a second."""
    sampling: int
    one_sided: bool
    """Whether the sensor is known to miss replies."""
    two_sided: bool
    """Whether it is known to see them. A recording of nothing but a flood shows neither."""

    @cached_property
    def vector(self) -> Vector:
        return Vector(self.flows["vector"][0])

    @cached_property
    def senders(self) -> int:
        return len(np.unique(self.flows["sender"]))

    @cached_property
    def far_senders(self) -> int:
        """Neighbours answer discovery and polling in crowds, so they do not count."""
        flows = self.flows
        inside = has(flows, FlowFlag.FROM_HOME) & has(flows, FlowFlag.TO_HOME)
        far = ~inside & (network_of(flows["sender"], 16) != network_of(flows["receiver"], 16))
        return len(np.unique(flows["sender"][far]))

    @cached_property
    def size(self) -> float:
        return float(self.flows["bytes"].sum() / self.flows["packets"].sum())

    @cached_property
    def brief(self) -> bool:
        """Whether nearly every packet has a new address or port, as no stream's has. Sampling makes all look so."""
        return self.sampling == 1 and self.flows["packets"].sum() <= 2.5 * len(self.flows)

    def is_flood(self) -> bool:
        heavy = self.volume >= 1 and self.speed >= 1
        match self.vector:
            case Vector.AMPLIFICATION:
                return self.far_senders >= 10 or (heavy and not (self.one_sided and self.far_senders == 0))
            case Vector.REQUESTS:
                answers_expected = self.two_sided and not self._mostly_on(_COLLECTORS)
                lone = self.senders < 10 and not self.one_sided and self._mostly_on((DNS, NTP))
                # A name server's real clients are resolvers, which ask again and again.
                forged = self.far_senders >= 0.95 * self.flows["packets"].sum() and self._mostly_on((DNS,))
                if answers_expected or lone:
                    return heavy and self.speed >= 4
                return heavy and (self._is_vast() or (forged and self.speed >= 10))
            case Vector.FRAGMENTS:
                return heavy and (self.far_senders >= 10 or not self.one_sided)
            case Vector.ICMP:
                return self.volume >= 1 and self.speed >= 0.4
            case Vector.ICMP_ANSWERS:
                return heavy and (self.far_senders >= 50 or not self.one_sided)
            case Vector.TCP_ANSWERS:
                reflected = self.far_senders >= 20 and self.volume >= 0.5 and self.speed >= 0.2
                return reflected or (heavy and not self.one_sided and not self._is_scan())
            case Vector.TCP_STRAYS:
                empty_stream = self.size == 0 and not self.one_sided and self.speed >= 10 and self.volume >= 10
                return heavy and (self.brief or empty_stream) and not self._is_scan()
        return heavy and not self._is_scan() and (self.brief or self._is_misplaced() or self._is_unwanted_stream())

    @property
    def could_be_stream(self) -> bool:
        """Whether a conversation between the same hosts, such as a speed test's control channel, would explain it."""
        if self.vector in (Vector.UDP, Vector.OTHER_PROTOCOL):
            return not (self.brief or self._is_misplaced())
        return self.vector == Vector.FRAGMENTS

    def _mostly_on(self, ports: tuple[int, ...]) -> bool:
        return bool(np.average(np.isin(self.flows["port"], ports), weights=self.flows["packets"]) > 0.5)

    def _is_scan(self) -> bool:
        """A few sources that send each port a short probe or two. The `port` of an answer is its sender's."""
        ports = len(np.unique(self.flows["port"][~has(self.flows, FlowFlag.UNSOLICITED)]))
        return self.senders < 10 and self.size < 100 and 4 * ports * self.senders >= self.flows["packets"].sum()

    def _is_vast(self) -> bool:
        return self.far_senders >= 100 and self.speed >= 100

    def _is_misplaced(self) -> bool:
        """Whether it is empty, or goes to well-known ports that take no streams."""
        port = self.flows["port"]
        wrong = (port >= 0) & (port < 1024) & ~np.isin(port, _STREAMS) & ~has(self.flows, FlowFlag.UNSOLICITED)
        return self.vector == Vector.UDP and (self.size < 4 or np.average(wrong, weights=self.flows["packets"]) > 0.5)

    def _is_unwanted_stream(self) -> bool:
        if self.vector == Vector.OTHER_PROTOCOL or self._mostly_on(_STREAMS):
            # QUIC stops when nothing is acknowledged, while a tunnel's replies may take another path.
            crowd = self.two_sided and self.far_senders >= 20
            return crowd or (self.two_sided and self._mostly_on((_QUIC,)) and self.speed >= 10 and self.volume >= 10)
        if self.one_sided or (self.senders >= 10 and not self.two_sided):
            fast = self.speed >= (40 if self.one_sided else 10)
            return self._is_vast() or (fast and self.far_senders >= 20 and self.size >= 400)
        return self.far_senders >= 10 or self.speed >= 10
