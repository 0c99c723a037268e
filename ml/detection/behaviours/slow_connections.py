"""Slow-connection attacks: many connections opened together, then held and fed a few bytes at a time.

Idle keep-alives and connection pools are held too, but they were served first, and they build up gradually.
"""

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.behaviours.http_requests import dripped, ignored, whole_and_varied
from ml.detection.behaviours.ports import BACK_ENDS, WEB, may_be_web
from ml.detection.contract import DetectorSettings
from ml.detection.incident_wording import IncidentFacts, count, duration
from ml.detection.policy import PAIR_AND_SERVICE, SERVICE, VICTIM, IncidentPolicy
from ml.detection.rules.engine import rule_detector
from ml.detection.rules.rule import RelatedFlows, Rule, WindowSpec, by, is_tcp
from ml.detection.rules.windows import Windows, alike, frequent, median
from ml.flows.labels import DOS
from ml.flows.records import FlowFlag, has

_MOST_BYTES_A_SECOND = 200
_LONGEST = 900.0
_HTTPS = 443


class SlowConnections(DetectorSettings, title="Slow connections"):
    """Many connections to a server are held open and starved of data."""

    connections: int = Field(
        default=40, ge=10, le=500, title="Connections", description="The fewest connections held open at once."
    )
    seconds: float = Field(
        default=10, ge=3, le=600, title="Held for", description="The seconds that a connection must stay open."
    )


def _starved(windows: Windows) -> np.ndarray:
    """A stream that began before the capture may simply be one that is never answered, such as a log."""
    expects_answer = (windows.share(FlowFlag.OPENED) >= 0.5) | np.isin(windows.last("port"), WEB)
    return ignored(windows) & expects_answer & ~whole_and_varied(windows)


def _dripping(windows: Windows) -> np.ndarray:
    """Heartbeats are small too, but they are answered in kind, or on HTTPS connections of long standing."""
    sent, received = windows["src_bytes"], windows["dst_bytes"]
    echoed = (np.abs(sent - received) <= 0.25 * sent).mean(axis=1) >= 0.5
    secure_channel = (windows.last("port") == _HTTPS) & (windows.share(FlowFlag.OPENED) < 0.5)
    return dripped(windows) & ~echoed & ~secure_channel & may_be_web(windows.last("port"))


def _holders(windows: Windows) -> np.ndarray:
    return windows.has(FlowFlag.UNSERVED) & frequent(windows["src"], 2)


def _rules(settings: SlowConnections) -> list[Rule]:
    def is_held(records: np.ndarray) -> np.ndarray:
        seconds = records["end"] - records["start"]
        connected = is_tcp(records) & ~has(records, FlowFlag.FAILED)
        quiet = (records["src_bytes"] <= 1000 + _MOST_BYTES_A_SECOND * seconds) & (records["dst_bytes"] <= 16_000)
        return connected & (seconds >= settings.seconds) & quiet

    def all_at_once(windows: Windows) -> np.ndarray:
        return windows.overlap >= max(settings.connections / 2, windows.size / 4)

    def stalled(windows: Windows) -> np.ndarray:
        """Over TLS, or when it is the reading that is slow, all that shows is a mass of identical idle connections."""
        same = (alike(windows["src_bytes"], 0.15) >= 0.8) & (alike(windows["dst_bytes"], 0.03) >= 0.8)
        pooled = np.isin(windows.last("port"), BACK_ENDS)
        mass = (windows.size > settings.connections) & np.isin(windows.last("port"), WEB) & (windows.rate >= 5)
        mass &= windows.share(FlowFlag.OPENED) >= 0.5
        return ~pooled & (_starved(windows) | _dripping(windows) | mass & same)

    def opened_together(windows: Windows) -> np.ndarray:
        return _starved(windows) | (windows.rate >= 2) & windows.surges(3)

    def crowd(windows: Windows) -> np.ndarray:
        return (windows.distinct("src") <= windows.size / 3) & (median(windows["src_bytes"]) > 0)

    small, large = WindowSpec(settings.connections, _LONGEST), WindowSpec(3 * settings.connections, _LONGEST)
    return [
        Rule(is_held, by(*PAIR_AND_SERVICE), (small, large), (all_at_once, stalled), (opened_together,)),
        Rule(is_held, by(*SERVICE), (large,), (all_at_once, _starved), (crowd,), reportable_in_window=_holders),
    ]


def _evidence(facts: IncidentFacts) -> str:
    held = duration(float(np.median(facts.sample["end"] - facts.sample["start"])))
    return (
        f"{count(facts.flows, 'connection')} from {facts.source} in {facts.span}, "
        f"typically held open for {held} while sending only {count(facts.typical('src_bytes'), 'byte')}."
    )


def _title(facts: IncidentFacts) -> str:
    return f"Slow connections tying up {facts.service}"


DETECTOR = rule_detector(
    "slow_connections",
    SlowConnections,
    IncidentPolicy(
        "slow connections",
        DOS,
        "T1499.002",
        VICTIM,
        _title,
        lambda facts: "high",
        _evidence,
        next_step="Check the server's free connections, then shorten its timeouts and limit connections per source.",
    ),
    _rules,
    RelatedFlows(is_tcp, by(*PAIR_AND_SERVICE)),
    needs=(inputs.every_packet, inputs.sizes, inputs.packets, inputs.durations),
)
