"""SYN floods: a rush of attempts that are never completed. Sources may be forged, so the victim is the key."""

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.contract import DetectorSettings
from ml.detection.incident_wording import IncidentFacts, count
from ml.detection.policy import PAIR_AND_SERVICE, SERVICE, VICTIM, IncidentPolicy
from ml.detection.rules.engine import rule_detector
from ml.detection.rules.rule import RelatedFlows, Rule, WindowSpec, by, is_tcp
from ml.detection.rules.windows import Windows, median
from ml.flows.coverage import Coverage
from ml.flows.labels import DOS
from ml.flows.records import FlowFlag, has

_SURGE = 2
_LONG = 12


class SynFlood(DetectorSettings, title="SYN flood"):
    """A service gets a rush of connections that are never completed."""

    attempts: int = Field(
        default=100, ge=20, le=1000, title="Attempts", description="The fewest attempts that make a flood."
    )
    rate: float = Field(default=20, ge=1, le=100_000, title="Rate", description="The fewest attempts a second.")


def _is_attempt(records: np.ndarray) -> np.ndarray:
    return is_tcp(records) & has(records, FlowFlag.OPENED | FlowFlag.TALKED)


def _failed(records: np.ndarray) -> np.ndarray:
    return records["flags"] & (FlowFlag.OPENED | FlowFlag.FAILED) == FlowFlag.OPENED | FlowFlag.FAILED


def _never_connects(windows: Windows) -> np.ndarray:
    """A source that completes some of its connections means to, and is merely more than the server can take."""
    main_source = windows["src"] == median(windows["src"])[:, None]
    failed = windows.has(FlowFlag.FAILED)
    return ((main_source & failed).mean(axis=1) < 0.25) | ((main_source & ~failed).mean(axis=1) < 0.03)


def _rules(settings: SynFlood) -> list[Rule]:
    def mostly_fail(windows: Windows) -> np.ndarray:
        return windows.share(FlowFlag.FAILED) >= 0.5

    def fast(windows: Windows) -> np.ndarray:
        """A flood that lasts may be slower."""
        return windows.rate >= settings.rate / (1 if windows.size == settings.attempts else 4)

    def not_an_outage(windows: Windows) -> np.ndarray:
        """Real clients of a dead server repeat their SYN or are refused, and they come at their usual pace."""
        patient = (windows["src_packets"] >= 2) & windows.has(FlowFlag.SILENT) & (windows.durations >= 0.9)
        like_clients = ((patient | windows.has(FlowFlag.REFUSED)) & windows.has(FlowFlag.FAILED)).mean(axis=1)
        strong = (windows.size > settings.attempts) & (windows.rate >= 2 * settings.rate)
        return windows.surges(_SURGE, min_history=60) & ((like_clients < windows.share(FlowFlag.FAILED) / 2) | strong)

    def sprayed(windows: Windows) -> np.ndarray:
        return (windows.distinct("src") >= windows.size / 2) & (windows.distinct("port") >= windows.size / 4)

    def one_long_burst(records: np.ndarray) -> np.ndarray:
        """A tool that keeps its source port makes a single flow of very many SYNs."""
        packets = records["src_packets"]
        rapid = packets >= settings.rate * (records["end"] - records["start"])
        return _failed(records) & (packets >= 10 * settings.attempts) & rapid

    def little_else(windows: Windows) -> np.ndarray:
        """Sampling hides every handshake's end, but SYNs are a small part of the packets of real connections."""
        syns = (windows.has(FlowFlag.OPENED) & windows.has(FlowFlag.FAILED)).mean(axis=1)
        return (syns >= 0.8) & ((windows.distinct("port") <= 3) | sprayed(windows))

    def sudden(windows: Windows) -> np.ndarray:
        return windows.surges(_SURGE, min_history=60)

    sizes = (settings.attempts, 4 * settings.attempts, _LONG * settings.attempts)
    specs = tuple(WindowSpec(size, 60 + 4 * size / settings.rate) for size in sizes)
    return [
        Rule(_is_attempt, by(*SERVICE), specs, (mostly_fail, fast, _never_connects), (not_an_outage,), _failed),
        Rule(_failed, by(*VICTIM), specs[:1], (fast, sprayed)),
        Rule(one_long_burst, by(*VICTIM), (WindowSpec(1, 1),), ()),
        Rule(is_tcp, by(*VICTIM), specs[:1], (little_else,), (sudden,), _failed, sampled=True),
    ]


def _flags_if_sampled(source: Coverage) -> str | None:
    return None if source.tcp_flags else inputs.every_packet(source)


def _evidence(facts: IncidentFacts) -> str:
    packets = facts.typical("src_packets")
    repeated = f", each of about {packets:,} packets" if packets > 10 else ""
    return (
        f"{count(facts.flows, 'connection attempt')} from {facts.source} in {facts.span}{repeated}, {facts.failures}."
    )


DETECTOR = rule_detector(
    "syn_flood",
    SynFlood,
    IncidentPolicy(
        "SYN flood",
        DOS,
        "T1499.001",
        VICTIM,
        lambda facts: f"SYN flood against {facts.service}",
        lambda facts: "high",
        _evidence,
        next_step="Check that the service answers and has SYN cookies on. Sources may be forged, so filter upstream.",
    ),
    _rules,
    RelatedFlows(_failed, by(*PAIR_AND_SERVICE)),
    needs=(_flags_if_sampled, inputs.outcomes),
)
