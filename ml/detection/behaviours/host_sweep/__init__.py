"""Host sweeps: the same attempt on many hosts, most of which fail.

Successes are followed too, because a proxy or a resolver fails on many hosts a day and still mostly succeeds.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.behaviours.host_sweep.answered_sweeps import SinglePassSweeps
from ml.detection.behaviours.ports import DNS, NTP, WEB
from ml.detection.contract import Detector, DetectorSettings, Finding
from ml.detection.incident_wording import IncidentFacts
from ml.detection.peer_to_peer import RecentPeers
from ml.detection.policy import LONG_PAUSE, SOURCE, IncidentPolicy, probing_severity
from ml.detection.rules.engine import RuleEngine, rule_detector
from ml.detection.rules.rule import RelatedFlows, Rule, WindowSpec, by, by_source_and_subnet
from ml.detection.rules.windows import Windows, alike, distinct
from ml.detection.traffic_batch import Traffic
from ml.flows.addresses import network_of
from ml.flows.hash_keys import key_of
from ml.flows.labels import PROBE
from ml.flows.records import FlowFlag, has
from ml.flows.table import ARP, ICMP, ICMPV6, TCP, UDP

_SECONDS_PER_HOST, _SLOW_SECONDS_PER_HOST = 120, 900
_ARP_PER_SECOND = 2
_PROTOCOLS = {ARP: "ARP", ICMP: "ICMP", ICMPV6: "ICMPv6", TCP: "TCP", UDP: "UDP"}


class HostSweep(DetectorSettings, title="Host sweep"):
    """One source tries the same thing on many hosts, and most attempts fail."""

    hosts: int = Field(
        default=16,
        ge=5,
        le=200,
        title="Hosts",
        description="The fewest neighbouring addresses that make a sweep. ARP and scattered addresses need more.",
    )
    failed_share: float = Field(
        default=0.7, ge=0.1, le=1, title="Failed share", description="The share of attempts that must fail."
    )


def _is_attempt(records: np.ndarray) -> np.ndarray:
    """Leaves out the ends of connections that began before the capture, and answers to requests that may be forged."""
    return ((records["protocol"] != TCP) | has(records, FlowFlag.OPENED)) & ~has(records, FlowFlag.UNSOLICITED)


def _by_network(records: np.ndarray) -> np.ndarray:
    return key_of(records["src"], records["protocol"], records["port"], network_of(records["dst"], 16))


def _in_sequence(windows: Windows) -> np.ndarray:
    steps = np.abs(np.diff(windows["dst"].astype(np.int64), axis=1))
    return (steps == 1).mean(axis=1) >= 0.5


def _replies_unseen(windows: Windows) -> np.ndarray:
    """Only TCP shows success from the client's side alone."""
    return (windows.last("protocol") != TCP) & (windows.last("flags") & FlowFlag.ONE_SIDED != 0)


def _same_probe(windows: Windows) -> np.ndarray:
    tcp = windows.last("protocol") == TCP
    return tcp | (alike(windows["src_bytes"] / windows["src_packets"].clip(1), 0.02) >= 0.7)


def _rules(settings: HostSweep) -> list[Rule]:
    def mostly_fail(windows: Windows) -> np.ndarray:
        """Nobody else walks through the addresses one by one, so that needs fewer failures."""
        failed = windows.share(FlowFlag.FAILED)
        doubtful = (failed >= settings.failed_share / 2) & (windows.size > settings.hosts)
        return (failed >= settings.failed_share) | (doubtful & _in_sequence(windows) if doubtful.any() else False)

    def many_hosts(windows: Windows) -> np.ndarray:
        return windows.distinct("dst") >= max(settings.hosts, windows.size // 3)

    def enough_neighbours(windows: Windows) -> np.ndarray:
        hosts = windows.distinct("dst")
        # A switch hides most ARP replies, so a router that refreshes its table seems to fail too, but slowly.
        rapid = (hosts >= 2 * settings.hosts) & ((windows.rate >= _ARP_PER_SECOND) | _in_sequence(windows))
        # Pages and name servers cluster in the networks of a few providers, which can be down or blocked.
        popular = np.isin(windows.last("port"), (*WEB, DNS, NTP)) & (windows.last("flags") & FlowFlag.TO_HOME == 0)
        close = distinct(network_of(windows["dst"], 24)) * 8 <= hosts
        return np.select(
            [_replies_unseen(windows), windows.last("protocol") == ARP, popular],
            [close & (hosts >= 5 * settings.hosts), rapid, close | (hosts >= 5 * settings.hosts)],
            True,
        )

    def new_targets(windows: Windows) -> np.ndarray:
        """A monitor whose hosts go down is still calling the hosts that it always called."""
        before = windows.earlier("dst", 10 * settings.hosts)
        fresh = distinct(np.hstack([before, windows["dst"]])) - distinct(before)
        return (windows.past_seconds < 10) | (fresh >= windows.distinct("dst") / 2)

    def never_returns(windows: Windows) -> np.ndarray:
        """A client whose link is down fails everywhere too, but it tries its favourites again."""
        return windows.distinct("dst") >= 0.9 * windows.size

    def enough_scattered_hosts(windows: Windows) -> np.ndarray:
        popular = np.isin(windows.last("port"), (*WEB, DNS, NTP))
        return ~_replies_unseen(windows) & (~popular | (windows.size >= 10 * settings.hosts))

    def is_scattered_attempt(records: np.ndarray) -> np.ndarray:
        return _is_attempt(records) & ((records["port"] >= 0) | has(records, FlowFlag.PING))

    def specs(*multiples: int) -> tuple[WindowSpec, ...]:
        return tuple(
            WindowSpec(settings.hosts * times, settings.hosts * times * _SECONDS_PER_HOST) for times in multiples
        )

    def is_failure_at_home(records: np.ndarray) -> np.ndarray:
        """Followed apart, since a slow sweep is lost among its source's ordinary use of the same port."""
        return _is_attempt(records) & has(records, FlowFlag.FAILED) & has(records, FlowFlag.TO_HOME)

    def fresh_if_slow(windows: Windows) -> np.ndarray:
        """Over hours, ordinary failures add up, so a slow sweep must hardly ever repeat a host."""
        return (windows.size != slow.size) | never_returns(windows)

    slow = WindowSpec(2 * settings.hosts, 2 * settings.hosts * _SLOW_SECONDS_PER_HOST, 2 * settings.hosts * 30)
    neighbours = (enough_neighbours, _same_probe, new_targets)
    return [
        Rule(
            _is_attempt,
            _by_network,
            (*specs(1, 3, 10), slow),
            (mostly_fail, many_hosts, fresh_if_slow),
            neighbours,
            _is_brief,
        ),
        Rule(is_failure_at_home, _by_network, (slow,), (never_returns, _in_sequence), neighbours),
        Rule(
            is_scattered_attempt,
            by("src", "protocol", "port"),
            specs(3, 10),
            (mostly_fail, never_returns),
            (enough_scattered_hosts, _same_probe),
            _is_brief,
        ),
    ]


def _is_brief(records: np.ndarray) -> np.ndarray:
    return (records["src_packets"] + records["dst_packets"] <= 20) & (records["dst_bytes"] <= 1500)


def _is_follow_up(records: np.ndarray) -> np.ndarray:
    """A sweeper goes on to knock at the hosts that it found."""
    return has(records, FlowFlag.PING) | (records["flags"] & (FlowFlag.OPENED | FlowFlag.TALKED) == FlowFlag.OPENED)


class SweepEngine:
    """The rules' findings without peer-to-peer traffic, and the sweeps that few failures give away."""

    def __init__(self, detector: Detector, rules: list[Rule], related: RelatedFlows | None) -> None:
        self._detector, self._rules = detector, RuleEngine(detector, rules, related)
        self._peers, self._single_pass = RecentPeers(), SinglePassSweeps(rules[0].windows[0].size)

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        self._peers.add(traffic.flows)
        for finding in filter(len, self._rules(traffic)):
            yield finding.where(~self._peers.explains(finding.flows))
        if len(found := self._single_pass.add(traffic)):
            yield self._detector.finding(found, 0.7)


def _evidence(facts: IncidentFacts) -> str:
    ways = [_PROTOCOLS.get(protocol, f"protocol {protocol}") for protocol in facts.protocols[:3]]
    ports = ", ".join(map(str, facts.ports[:3])) + (" and others" if facts.port_count > 3 else "")
    on = f" on port{'s' if facts.port_count > 1 else ''} {ports}" if ports else ""
    return f"{facts.target} tried with {' and '.join(ways)}{on} in {facts.span}, {facts.failures}."


def _title(facts: IncidentFacts) -> str:
    port = f" for port {facts.ports[0]}" if facts.port_count == 1 and len(facts.protocols) == 1 else ""
    return f"{facts.source} swept {facts.target}{port}"


DETECTOR = rule_detector(
    "host_sweep",
    HostSweep,
    IncidentPolicy(
        "host sweep",
        PROBE,
        "T1595",
        SOURCE,
        _title,
        probing_severity,
        _evidence,
        LONG_PAUSE,
        next_step="Check whether the source is an approved scanner, which hosts answered, and what it did next.",
        is_background=True,
    ),
    _rules,
    RelatedFlows(_is_follow_up, by_source_and_subnet),
    needs=(inputs.every_packet, inputs.outcomes),
    engine=SweepEngine,
)
