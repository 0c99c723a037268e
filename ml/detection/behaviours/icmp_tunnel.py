"""ICMP tunnels: echoes that carry data.

A ping sends the same filler every time and gets it back. A tunnel's data changes, and its replies differ from its
requests. Flows alone show only sizes: a ping's packets are all equally large, in both directions.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from ml.detection.behaviours.lookups import Suspect, Suspects, rows
from ml.detection.contract import LEAD, Assessment, Detector, DetectorSettings, Finding
from ml.detection.policy import PAUSE, IncidentPolicy
from ml.detection.traffic_batch import Traffic
from ml.flows.labels import BOT
from ml.flows.records import FlowFlag, has
from ml.flows.table import ICMP, ICMPV6

_TIMESTAMP, _LARGEST_USUAL_PING = 8, 128
_QUICK_SECONDS = 0.15
_MOST_SIZES, _MONITORED_HOSTS = 64, 5
_SEARCH_STEPS = 16
"""A search for a path's MTU tries fewer sizes than this."""


class IcmpTunnel(DetectorSettings, title="ICMP tunnel"):
    """Two hosts carry data in echo requests and replies."""

    echoes: int = Field(
        default=4,
        ge=2,
        le=1000,
        title="Echoes",
        description="The fewest replies with data of their own. Weaker signs need several times as many echoes.",
    )


@dataclass
class EchoPair(Suspect):
    varied: int = 0
    """Echoes whose data is new."""
    answered: int = 0
    """Replies with data of their own."""
    carried: int = 0
    quick: int = 0
    """Echoes with new data that followed the last sooner than a monitor's would."""
    latest: float = -np.inf
    sizes: set[tuple[int | None, int | None]] = field(default_factory=set)
    lopsided: np.ndarray = field(default_factory=lambda: np.zeros(4))
    """The packets and bytes, sent and received, of flows whose sizes are not a ping's."""

    def add(self, time: float, status: str | None, detail: str | None, sent: int | None, received: int | None) -> None:
        # Some servers cut a large ping short, which puts nothing of their own into the reply.
        cut_short = sent is not None and received is not None and received < sent and received in (56, 64, 68)
        self.answered += status == "different" and not cut_short
        self.varied += detail == "varied"
        self.quick += detail == "varied" and (sent or 0) > _TIMESTAMP and 0 <= time - self.latest < _QUICK_SECONDS
        self.latest = time
        self.carried += (sent or 0) + (received or 0) * (status != "echoed")
        if len(self.sizes) < _MOST_SIZES:
            self.sizes.add((sent, received if sent is None or (status == "different" and not cut_short) else None))

    def verdict(self, fewest: int, is_monitor: bool) -> tuple[str, str] | None:
        """The severity and the evidence."""
        sizes = [size for pair in self.sizes for size in pair if size is not None] or [0]
        span = f"{min(sizes):,} to {max(sizes):,}" if min(sizes) < max(sizes) else f"{sizes[0]:,}"
        changing = f"{self.varied:,} echoes of {span} bytes each held new data, {self.carried:,} bytes in all"
        if self.answered >= fewest and (len(self.sizes) > 1 or self.varied >= fewest):
            return "high", f"{self.answered:,} replies differed from their requests, in echoes of {span} bytes"
        # A search for the MTU tries each size once or twice, and a tunnel comes back to the same ones.
        if len(self.sizes) >= 3 and self.varied >= max(2 * fewest, min(2 * len(self.sizes) + 1, _SEARCH_STEPS)):
            return "medium", changing
        large = self.varied >= 3 * fewest and max(sizes) > _LARGEST_USUAL_PING and len(self.sizes) < 3
        if (large or self.quick >= 5 * fewest) and not is_monitor:
            return "medium", changing
        requests, replies, sent, received = self.lopsided
        if min(requests, replies) >= 5 * fewest:
            return "medium", (
                f"{requests:,.0f} requests averaged {sent / requests:,.0f} bytes and {replies:,.0f} replies "
                f"{received / replies:,.0f}, where a ping's are equal"
            )
        if self.reported or (self.varied >= 5 * fewest and not is_monitor):
            return "medium" if self.reported else LEAD, changing
        return None


def _lopsided(flows: np.ndarray) -> np.ndarray:
    """The echo flows whose replies are not as large as their requests, or far outnumber them."""
    flows = flows[np.flatnonzero((flows["protocol"] == ICMP) | (flows["protocol"] == ICMPV6))]
    if not len(flows):
        return flows
    flows = flows[~has(flows, FlowFlag.REPLY | FlowFlag.OPEN | FlowFlag.TO_MANY) & (flows["dst_bytes"] > 0)]
    flows = flows[(flows["src_packets"] > 0) & (flows["dst_packets"] >= 0.9 * flows["src_packets"])]
    request, reply = flows["src_bytes"] / flows["src_packets"], flows["dst_bytes"] / flows["dst_packets"]
    cut_short = (reply < request) & (reply % 1 == 0) & (reply <= _LARGEST_USUAL_PING) & (request % 1 == 0)
    # An error in place of a reply quotes the request, which adds the same few headers every time.
    quoted = (reply % 1 == 0) & np.isin(reply - request, (28, 48))
    return flows[(np.abs(reply - request) > 0.15 * np.maximum(request, reply) + 8) & ~cut_short & ~quoted]


class EchoReader:
    def __init__(self, detector: Detector, settings: IcmpTunnel) -> None:
        self._detector, self._fewest = detector, settings.echoes
        self._pairs = Suspects(EchoPair, PAUSE)
        self._peers: dict[str, set[str]] = {}
        """Whom each host has sent changing data. A monitor that fills its pings at random has many peers."""

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        if len(echoes := traffic.events.of("icmp")):
            odd = pc.or_kleene(pc.equal(echoes["detail"], "varied"), pc.equal(echoes["status"], "different"))
            echoes = echoes.where(pc.and_kleene(odd, pc.invert(echoes["late"].fill_null(False))))
        if len(self._peers) > 20_000:
            self._peers.clear()
        for time, key, client, server, *said in rows(echoes, "status", "detail", "request_bytes", "response_bytes"):
            self._pair(client, server, time, key).add(time, *said)
            if len(peers := self._peers.setdefault(client, set())) < _MONITORED_HOSTS:
                peers.add(server)
        for flow in _lopsided(traffic.flows):
            client, server = (traffic.addresses.text(int(flow[side])) for side in ("src", "dst"))
            pair = self._pair(client, server, float(flow["start"]), int(flow["connection"]))
            pair.last = max(pair.last, float(flow["end"]))
            pair.lopsided += [flow[name] for name in ("src_packets", "dst_packets", "src_bytes", "dst_bytes")]
        for (client, server), pair in self._pairs.changed(traffic):
            if verdict := pair.verdict(self._fewest, len(self._peers.get(client, ())) >= _MONITORED_HOSTS):
                yield self._detector.assessed(_assessment(client, server, pair, *verdict))

    def _pair(self, client: str, server: str, time: float, key: int) -> EchoPair:
        """Both ends of a tunnel may send requests. The one that began is the client."""
        return self._pairs.touch((server, client) if self._pairs.get((server, client)) else (client, server), time, key)


def _assessment(client: str, server: str, pair: EchoPair, severity: str, sign: str) -> Assessment:
    title, evidence = f"ICMP tunnel from {client} to {server}", f"Between {client} and {server}, {sign}."
    return pair.assessment(f"{client} {server}", severity, title, evidence, [client], [server])


DETECTOR = Detector(
    "icmp_tunnel",
    IncidentPolicy(
        "ICMP tunnel",
        BOT,
        "T1095",
        next_step="Read the echoes' data in a capture, and find the process that holds a raw socket on the host.",
    ),
    IcmpTunnel,
    EchoReader,
)
