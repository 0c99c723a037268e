"""How one family's findings are grouped into incidents, and how those are worded and ranked."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ml.detection.incident_wording import IncidentFacts
from ml.flows.records import FlowFlag

SOURCE, VICTIM = ("src",), ("dst",)
PAIR, SERVICE, PAIR_AND_SERVICE = ("src", "dst"), ("dst", "port"), ("src", "dst", "port")
PAUSE = 1200.0
LONG_PAUSE = 4 * 3600.0
_FEW = 5


@dataclass(frozen=True)
class IncidentPolicy:
    family: str
    group: str | None
    """The kind of threat: one of `ml.flows.labels.GROUPS`."""
    technique: str | None
    """A key of `ml.detection.techniques.TECHNIQUES`."""
    group_by: tuple[str, ...] = PAIR
    """The record fields that the flows of one incident share. An assessment has its own key, words and severity."""
    title: Callable[[IncidentFacts], str] = field(default=lambda _: "", compare=False)
    severity: Callable[[IncidentFacts], str] = field(default=lambda _: "low", compare=False)
    evidence: Callable[[IncidentFacts], str] | None = field(default=None, compare=False)
    pause: float = PAUSE
    """The seconds of quiet after which a new incident opens."""
    merges_crowds: bool = field(default=False, compare=False)
    """Whether many one-off sources against one host share an incident, although `group_by` has the source."""
    next_step: str = field(default="", compare=False)
    """What an analyst should check first."""
    is_background: bool = field(default=False, compare=False)
    """Whether the internet does this all day, so that outside sources share a daily incident."""


def probing_severity(facts: IncidentFacts) -> str:
    """The internet probes every address all day; a home host that does so may be compromised."""
    return "medium" if facts.shares[FlowFlag.FROM_HOME] > 0.5 and facts.flows >= _FEW else "low"


def guessing_severity(facts: IncidentFacts) -> str:
    if facts.flows < _FEW:
        return "low"
    return "high" if facts.shares[FlowFlag.FROM_HOME] > 0.5 and facts.flows >= 100 else "medium"


def flood_severity(facts: IncidentFacts) -> str:
    return "high" if facts.flows >= 100 else "medium" if facts.flows >= 10 else "low"


def intrusion_severity(facts: IncidentFacts) -> str:
    """One flow is enough for an intrusion, so size cannot make it low."""
    return "high" if facts.flows >= 3 else "medium"
