"""The signs of command and control in one channel, each with its weight."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from ml.detection.behaviours import ports
from ml.detection.behaviours.beaconing.protocol import ProtocolFlag
from ml.detection.behaviours.beaconing.timing import Timing, timing_of
from ml.detection.contract import DetectorSettings
from ml.detection.incident_wording import duration
from ml.detection.prevalence import COMMON_DESTINATION, KNOWN_SITE, rarity
from ml.flows.records import FlowFlag, has

LEAD_WEIGHT, INCIDENT_WEIGHT, HIGH_WEIGHT = 3.0, 4.5, 7.0
SESSION_SECONDS = 120.0
_LIGHT_BYTES = 32_000
_RELENTLESS = 500
_SLOWEST_PERIOD = 6 * 3600.0


class Beaconing(DetectorSettings, title="Beaconing"):
    """A host keeps in touch with a destination that few others use, in a way that ordinary software does not."""

    contacts: int = Field(
        default=16, ge=8, le=200, title="Contacts", description="The fewest contacts for a schedule to count in full."
    )
    minutes: float = Field(
        default=20, ge=1, le=1440, title="Sustained for", description="The minutes that such a schedule must last."
    )
    hosts: int = Field(
        default=3,
        ge=1,
        le=100,
        title="Hosts",
        description="The most home hosts that may use a rare destination. Three times as many, if a fifth of the site.",
    )
    ignored_ports: list[Annotated[int, Field(ge=0, le=65535)]] = Field(
        default=[53, 123], title="Ignored ports", description="Services that are polled by design, such as NTP."
    )


@dataclass
class Channel:
    contacts: np.ndarray
    visitors: int
    """The clients that use its destination."""
    site_hosts: int
    resolving_since: float
    """When its client's first DNS answer was seen."""
    download: float
    """When its client last fetched an executable from a small site."""
    peer_to_peer: bool
    tick: float

    @cached_property
    def flows(self) -> np.ndarray:
        return self.contacts.compress(~self.contacts["is_request"])

    @cached_property
    def timing(self) -> Timing:
        """The pieces of one connection that a source cut at a timeout are no new contacts."""
        new = self.contacts["is_request"] | has(self.contacts, FlowFlag.OPENED)
        return timing_of(self.contacts["start"][new], self.tick)

    @cached_property
    def marks(self) -> int:
        """Those that a fifth of its marked contacts have, or any for a lookup."""
        marks = self.contacts["marks"]
        marked = marks[marks & ~(ProtocolFlag.LOOKED_UP | ProtocolFlag.DYNAMIC) != 0]
        counts = (marked[:, None] >> np.arange(ProtocolFlag.BITS) & 1).sum(axis=0)
        common = sum(1 << bit for bit in np.flatnonzero(5 * counts > len(marked)).tolist())
        return common | int(np.bitwise_or.reduce(marks)) & (ProtocolFlag.LOOKED_UP | ProtocolFlag.DYNAMIC)

    @cached_property
    def first(self) -> float:
        return float(self.contacts["since"].min())

    @cached_property
    def last(self) -> float:
        return float((self.contacts["start"] + self.contacts["seconds"]).max())

    @cached_property
    def failed(self) -> float:
        return float(has(self.flows, FlowFlag.FAILED).mean()) if len(self.flows) else 0.0

    @property
    def connections(self) -> int:
        return len(self.flows) + int(self.contacts["earlier"].sum())

    @property
    def port(self) -> int:
        return int(self.contacts["port"][0])

    @property
    def inbound(self) -> bool:
        return not self.contacts["flags"][-1] & FlowFlag.FROM_HOME

    @property
    def outbound(self) -> bool:
        return not self.inbound and bool(
            self.marks & ProtocolFlag.PROXIED or not self.contacts["flags"][-1] & FlowFlag.TO_HOME
        )

    def typical(self, field: str) -> float:
        return float(np.sort(self.flows[field])[len(self.flows) // 2]) if len(self.flows) else 0.0


def timing_signs(channel: Channel, settings: Beaconing) -> dict[str, float]:
    """Empty if the channel has not lasted in any way."""
    timing, flows = channel.timing, channel.flows
    count, seconds = timing.check_ins, timing.seconds
    full = count >= settings.contacts and seconds >= 60 * settings.minutes
    # A quick schedule shows sooner, and sooner still where events have ruled out a popular site and a browser.
    full |= (
        count >= (3 if channel.marks & (ProtocolFlag.HTTP | ProtocolFlag.TLS) else 8) * settings.contacts
        and seconds >= 15 * settings.minutes
    )
    if len(flows) > 20 * max(count, 1):
        return {}
    if channel.failed >= 0.8:
        if count < 6 or seconds < 60 or not channel.outbound:
            return {}
        return {
            f"retries a dead server{f' every {duration(timing.period)}' * timing.regular}": 2.0
            + (full and timing.regular)
            + 0.5 * timing.regular
        }
    # Long polls and guessers are regular only because each connection follows the last.
    busy = (
        len(flows) * channel.typical("seconds") >= (0.2 if channel.port in ports.SHELLS else 0.8) * seconds
        and not channel.marks & ProtocolFlag.HTTP
    )
    # Update checks and working days come round once or twice a day.
    if timing.regular and timing.period > _SLOWEST_PERIOD:
        return {f"comes back about every {duration(timing.period)}": 0.5}
    if timing.regular and not busy and seconds >= 20:
        light = channel.typical("sent") + channel.typical("received") <= _LIGHT_BYTES
        half = 2 * count >= settings.contacts and seconds >= 6 * settings.minutes and channel.marks & ProtocolFlag.TLS
        signs = {f"checks in about every {duration(timing.period)}": 2.0 + light * (1.0 if full else 0.5 * bool(half))}
        is_app = channel.marks & ProtocolFlag.HTTP2 and channel.site_hosts >= KNOWN_SITE
        if is_app and timing.exact and timing.period <= 3700:
            signs["keeps to a clock over HTTP/2, like a vendor's agent"] = -1.0
        if channel.port == 22 and channel.outbound:
            signs["polls by SSH, as editors poll a code host"] = -2.0
        if timing.randomised:
            signs["randomises its sleep"] = 0.5
        sent = channel.typical("sent")
        if len(flows) >= 5 and np.mean(np.abs(flows["sent"] - sent) <= 0.3 * sent + 32) >= 0.7:
            signs[f"sends about {sent:,.0f} bytes each time" if sent else "mostly sends nothing"] = 0.5
        return signs
    if channel.connections >= _RELENTLESS and channel.last - channel.first >= 3600 and not busy:
        light = np.mean(flows["sent"] + flows["received"] <= _LIGHT_BYTES / 8) >= 0.9
        return {"connects again and again": 1.5 + float(light)}
    if len(flows) and (held := _longest_session(flows)) >= SESSION_SECONDS / (
        4 if channel.marks & ProtocolFlag.DYNAMIC else 1
    ):
        packets, sent = flows["packets"].sum(), flows["sent"].sum()
        idle = packets <= 2 * flows["seconds"].sum() + 20 and 0 < sent <= 200 * packets + 5000
        # Every desktop holds idle sessions on the common ports.
        bonus = 0.5 * (1 + (held >= 3600)) if idle and channel.port not in ports.COMMON else 0.0
        return {f"holds {'an idle' if idle else 'a'} session for {duration(held)}": 1.0 + bonus}
    is_odd = channel.marks & (ProtocolFlag.FALSE_BROWSER | ProtocolFlag.SELF_SIGNED) and len(flows) >= 3
    return {"keeps coming back": 1.0} if count >= (2 if is_odd else 4) and seconds >= 60 else {}


def destination_signs(channel: Channel, settings: Beaconing) -> dict[str, float]:
    marks, visitors, signs = channel.marks, channel.visitors, {}
    if channel.inbound:
        return {"comes from outside, like most polling": -1.5}
    if visitors <= settings.hosts or visitors <= min(3 * settings.hosts, channel.site_hosts / 5):
        users = "no other host uses" if visitors == 1 else f"only {visitors} hosts use"
        signs[f"{users} the destination"] = rarity(channel.site_hosts)
    else:
        signs[f"{visitors} hosts use the destination"] = COMMON_DESTINATION
    if not channel.outbound:
        return signs | {"stays inside, like most polling": -1.5}
    if marks & ProtocolFlag.POPULAR and not marks & ProtocolFlag.SELF_SIGNED:
        resolving = channel.last - channel.resolving_since >= 600
        resolving |= (
            bool(marks & ProtocolFlag.FALSE_BROWSER) and channel.timing.randomised and channel.timing.check_ins >= 10
        )
        signs["names a popular site, at an address that DNS never gave"] = -1.0 if resolving else -3.5
    if marks & ProtocolFlag.DYNAMIC:
        signs["uses dynamic DNS"] = 1.5
    has_name = channel.contacts["destination"][0] != channel.contacts["dst"][0]
    if (
        not (has_name or marks & (ProtocolFlag.LOOKED_UP | ProtocolFlag.PROXIED))
        and channel.resolving_since < channel.last
    ):
        # A program that knows no name cannot send one either, and that is counted too.
        signs["goes to an address that was never looked up"] = 0.5 if marks & ProtocolFlag.NO_SERVER_NAME else 1.0
    if channel.peer_to_peer:
        signs["is one of many peers on odd ports"] = -3.0
    elif channel.port not in ports.COMMON and not marks & ProtocolFlag.PROXIED:
        signs[f"uses the odd port {channel.port}"] = 1.0
    if -60 <= channel.first - channel.download <= 3600:
        signs["follows the download of an executable"] = 1.5
    return signs


def protocol_signs(channel: Channel) -> dict[str, float]:
    marks, port, outbound = channel.marks, channel.port, channel.outbound
    weights = {
        ProtocolFlag.NO_HOST: ("sends HTTP with no host name", 2.5),
        ProtocolFlag.ADDRESS_AS_HOST: ("sends HTTP to a bare address", 0.0 if channel.inbound else 1.0),
        ProtocolFlag.FALSE_BROWSER: ("poses as a browser", 1.5),
        ProtocolFlag.SCRIPTED: ("has a script's user agent, or none", 1.0),
        ProtocolFlag.BLIND_POST: (
            "posts data with no page",
            1.0 if marks & ProtocolFlag.FALSE_BROWSER or not outbound else 0.5,
        ),
        ProtocolFlag.NO_SERVER_NAME: ("uses TLS without a name", 1.0 if outbound else 0.5),
        ProtocolFlag.SELF_SIGNED: ("meets a self-signed certificate", 1.0 if outbound else 0.5),
        ProtocolFlag.ABSURD_CERTIFICATE: ("meets a certificate with made-up details", 1.5),
        ProtocolFlag.NO_ALPN: ("offers no application protocol in TLS", 0.5 * outbound),
        ProtocolFlag.SHELL: ("carries a command shell in clear", 5.0),
        ProtocolFlag.LOADER: ("is sent a program over a bare connection", 5.0),
        ProtocolFlag.SSH: (f"speaks SSH on port {port}", 1.5 * (port in (80, 443, ports.DNS))),
        ProtocolFlag.CHAT: ("talks IRC", 1.5),
        # Headers are easily copied, but a page polls by the clock.
        ProtocolFlag.BROWSER: (
            "comes from the host's browser",
            -1.5 * (not (marks & ProtocolFlag.HTTP and channel.timing.randomised)),
        ),
    }
    signs = {text: weight for mark, (text, weight) in weights.items() if marks & mark and weight}
    from_start = has(channel.flows, FlowFlag.OPENED).any()
    if marks & ProtocolFlag.HTTP and port in (443, 8443, ports.DNS) and not marks & ProtocolFlag.TLS:
        signs[f"sends plain HTTP on port {port}"] = 2.0
    elif marks & ProtocolFlag.TLS and port in (80, ports.DNS) and not marks & ProtocolFlag.HTTP:
        signs[f"sends TLS on port {port}"] = 1.0
    elif marks & ProtocolFlag.UNKNOWN_PROTOCOL and not marks & (ProtocolFlag.HTTP | ProtocolFlag.TLS) and from_start:
        # A sensor that misses a handshake cannot name the protocol of an ordinary session either.
        signs["speaks no known protocol"] = 0.5 if port in ports.COMMON and not channel.timing.regular else 1.0
    # Monitors and agents say what they are, and keep to a clock.
    if (
        not outbound
        and channel.timing.exact
        and not marks & (ProtocolFlag.FALSE_BROWSER | ProtocolFlag.NO_HOST | ProtocolFlag.ABSURD_CERTIFICATE)
    ):
        signs["keeps to a clock, like a monitor"] = -2.5
    return signs


def _longest_session(flows: np.ndarray) -> float:
    """A source may have cut one connection into several flows."""
    talked = flows.compress(has(flows, FlowFlag.TALKED) & ~has(flows, FlowFlag.FAILED))
    if not len(talked):
        return 0.0
    longest = talked[np.argmax(talked["seconds"])]
    later = talked.compress((talked["connection"] == longest["connection"]) & ~has(talked, FlowFlag.OPENED))
    return float((later["start"] + later["seconds"] - longest["start"]).max(initial=longest["seconds"]))
