"""Port scans: empty attempts on many ports of a host or its neighbours, most of which fail."""

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.contract import DetectorSettings
from ml.detection.incident_wording import IncidentFacts, count
from ml.detection.policy import LONG_PAUSE, SOURCE, IncidentPolicy, probing_severity
from ml.detection.rules.engine import rule_detector
from ml.detection.rules.rule import Rule, WindowSpec, by_source_and_subnet
from ml.detection.rules.windows import Windows, distinct
from ml.flows.labels import PROBE
from ml.flows.records import EPHEMERAL, FlowFlag, has
from ml.flows.table import UDP

_SECONDS_PER_PORT, _SLOW_SECONDS_PER_PORT = 400, 1800
_TRACEROUTE = (33434, 33534)
_WELL_KNOWN = 1024


class PortScan(DetectorSettings, title="Port scan"):
    """One source tries many ports of a host, and most attempts fail."""

    ports: int = Field(default=15, ge=5, le=500, title="Ports", description="The fewest ports that make a scan.")
    failed_share: float = Field(
        default=0.6, ge=0.1, le=1, title="Failed share", description="The share of attempts that must fail."
    )


def is_probe(records: np.ndarray) -> np.ndarray:
    udp, port = records["protocol"] == UDP, records["port"]
    tracing = udp & (port >= _TRACEROUTE[0]) & (port <= _TRACEROUTE[1])
    return (port >= 0) & ~tracing & np.where(udp, has(records, FlowFlag.FAILED), ~has(records, FlowFlag.TALKED))


def _rules(settings: PortScan) -> list[Rule]:
    def many_ports(windows: Windows) -> np.ndarray:
        # The larger windows leave room for a scanner's retries.
        return windows.distinct("port") >= max(settings.ports, windows.size // 4)

    def mostly_fail(windows: Windows) -> np.ndarray:
        return windows.share(FlowFlag.FAILED) >= settings.failed_share

    def seeks_services(windows: Windows) -> np.ndarray:
        """Late replies, media streams and blocked FTP transfers also reach many ports, but only high ones."""
        ports = windows["port"]
        well_known = distinct(ports.clip(max=_WELL_KNOWN)) >= 3
        opened = windows.share(FlowFlag.OPENED) > 0.8
        one_host = windows.distinct("dst") == 1
        heard = windows.share(FlowFlag.ONE_SIDED) == 0
        bare = (windows["src_bytes"] == 0).mean(axis=1) > 0.8
        vast = (windows.size >= 8 * settings.ports) & (opened | one_host & heard & bare)
        return well_known | opened & ((ports < EPHEMERAL).mean(axis=1) >= 0.5) | vast

    sizes = (settings.ports * times for times in (1, 3, 8))
    specs = tuple(WindowSpec(size, size * _SECONDS_PER_PORT) for size in sizes)
    specs += (WindowSpec(2 * settings.ports, 2 * settings.ports * _SLOW_SECONDS_PER_PORT),)
    return [Rule(is_probe, by_source_and_subnet, specs, (many_ports, mostly_fail), (seeks_services,))]


def _evidence(facts: IncidentFacts) -> str:
    where = f" on {facts.target}" if facts.target_count > 1 else ""
    return f"{count(facts.port_count, 'port')} tried{where} in {facts.span}, {facts.failures}."


DETECTOR = rule_detector(
    "port_scan",
    PortScan,
    IncidentPolicy(
        "port scan",
        PROBE,
        "T1595",
        SOURCE,
        lambda facts: f"{facts.source} scanned {facts.target}",
        probing_severity,
        _evidence,
        LONG_PAUSE,
        next_step="Check whether the source is an approved scanner, which ports answered, and what it did next.",
        is_background=True,
    ),
    _rules,
    needs=(inputs.every_packet, inputs.outcomes),
)
