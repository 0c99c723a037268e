"""Scans that many sources share, so that none of them tries enough to be noticed.

The internet's background scanning also comes from many sources, but they all try the same popular ports and hosts.
Sources that work together hardly ever repeat one another.
"""

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.behaviours.port_scan import is_probe
from ml.detection.contract import DetectorSettings
from ml.detection.incident_wording import IncidentFacts, count
from ml.detection.policy import LONG_PAUSE, VICTIM, IncidentPolicy, probing_severity
from ml.detection.rules.engine import rule_detector
from ml.detection.rules.rule import Rule, WindowSpec, by
from ml.detection.rules.windows import Windows, median
from ml.flows.addresses import network_of
from ml.flows.hash_keys import key_of
from ml.flows.labels import PROBE
from ml.flows.records import EPHEMERAL, FlowFlag, has

_SECONDS_PER_PROBE = 1800
_FLOOD_PROBES_PER_SOURCE = 1.05


class DistributedScan(DetectorSettings, title="Distributed scan"):
    """Many sources divide the ports of a host, or the hosts of a subnet, among themselves."""

    sources: int = Field(default=10, ge=3, le=50, title="Sources", description="The fewest sources that share a scan.")


def _is_failed_probe(records: np.ndarray) -> np.ndarray:
    return is_probe(records) & has(records, FlowFlag.FAILED) & ~has(records, FlowFlag.UNSOLICITED)


def _by_subnet_and_port(records: np.ndarray) -> np.ndarray:
    return key_of(network_of(records["dst"], 24), records["port"])


def _new_ports(windows: Windows) -> np.ndarray:
    return windows.distinct("port") >= 0.93 * windows.size


def _new_hosts(windows: Windows) -> np.ndarray:
    return windows.distinct("dst") >= 0.95 * windows.size


def _seeks_services(windows: Windows) -> np.ndarray:
    """Late replies go to high ports, and a flood's random ports are seldom well known."""
    ports = windows["port"]
    in_order = (np.ptp(ports, axis=1) <= 2 * windows.size) & (median(ports) < EPHEMERAL)
    return ((ports < 1024).mean(axis=1) >= 0.12) | in_order


def _rules(settings: DistributedScan) -> list[Rule]:
    def shared(windows: Windows) -> np.ndarray:
        """A flood forges a new source for each packet, and sends far faster."""
        sources = windows.distinct("src")
        flood = (windows.size <= _FLOOD_PROBES_PER_SOURCE * sources) & (windows.rate >= 20)
        main_share = (windows["src"] == median(windows["src"])[:, None]).mean(axis=1)
        return (sources >= settings.sources) & (main_share <= 1 / 3) & ~flood

    def specs(*sizes: int) -> tuple[WindowSpec, ...]:
        return tuple(WindowSpec(size, size * _SECONDS_PER_PROBE) for size in sizes)

    return [
        Rule(_is_failed_probe, by(*VICTIM), specs(80, 320), (_new_ports, shared), (_seeks_services,)),
        Rule(_is_failed_probe, _by_subnet_and_port, specs(128), (_new_hosts, shared)),
    ]


def _evidence(facts: IncidentFacts) -> str:
    return (
        f"{facts.source} tried {count(facts.port_count, 'port')} on {facts.target} in {facts.span}, "
        f"hardly ever repeating one another, {facts.failures}."
    )


DETECTOR = rule_detector(
    "distributed_scan",
    DistributedScan,
    IncidentPolicy(
        "distributed scan",
        PROBE,
        "T1595",
        # Its flows share neither a source nor always a target, so only time groups them.
        (),
        lambda facts: f"{facts.source} together scanned {facts.target}",
        probing_severity,
        _evidence,
        LONG_PAUSE,
        next_step="Check which ports are open on the targets, and whether any of the sources came back to use one.",
    ),
    _rules,
    needs=(inputs.every_packet, inputs.outcomes),
)
