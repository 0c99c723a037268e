"""What sets one family's incidents apart: what they fold by, and how they are worded and ranked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ml.detection.facts import IncidentFacts
from ml.flows.labels import BOT, DOS, EXPLOIT, GUESSING, PROBE, WEB
from ml.flows.records import Trait
from ml.flows.table import UNKNOWN

SOURCE, VICTIM, PAIR, SERVICE, PAIR_AND_SERVICE = (
    ("src",),
    ("dst",),
    ("src", "dst"),
    ("dst", "port"),
    ("src", "dst", "port"),
)
_FEW = 5
PAUSE = 1200.0
LONG_PAUSE = 4 * 3600.0


@dataclass(frozen=True)
class IncidentPolicy:
    """The rules for one family."""

    family: str
    fold: tuple[str, ...]
    """The record fields that the flows of one incident share."""
    title: Callable[[IncidentFacts], str] = field(compare=False)
    severity: Callable[[IncidentFacts], str] = field(compare=False)
    evidence: Callable[[IncidentFacts], str] | None = field(default=None, compare=False)
    pause: float = PAUSE
    """The seconds of quiet after which a new incident opens."""
    group: str | None = None


def probing_severity(facts: IncidentFacts) -> str:
    """The internet probes every address all day; a home host that does so may be compromised."""
    return "medium" if facts.shares[Trait.FROM_HOME] > 0.5 and facts.flows >= _FEW else "low"


def guessing_severity(facts: IncidentFacts) -> str:
    if facts.flows < _FEW:
        return "low"
    return "high" if facts.shares[Trait.FROM_HOME] > 0.5 and facts.flows >= 100 else "medium"


def flood_severity(facts: IncidentFacts) -> str:
    return "high" if facts.flows >= 100 else "medium" if facts.flows >= 10 else "low"


def intrusion_severity(facts: IncidentFacts) -> str:
    """One flow is enough for an intrusion, so size cannot make it low."""
    return "high" if facts.flows >= 3 else "medium"


def _oddity_severity(facts: IncidentFacts) -> str:
    return "medium" if facts.flows >= 100 else "low"


OUT_OF_DISTRIBUTION = IncidentPolicy(
    UNKNOWN,
    (),
    lambda _: "The model is out of its depth on this traffic",
    lambda _: "low",
    lambda facts: (
        f"It flagged {facts.flows:,} of these flows, but much of this traffic is unlike what it was trained on, so "
        "neither its alerts nor its silence can be trusted. Train a model on traffic like this."
    ),
    LONG_PAUSE,
)

_BY_GROUP = {
    PROBE: (SOURCE, probing_severity),
    DOS: (VICTIM, flood_severity),
    GUESSING: (PAIR_AND_SERVICE, guessing_severity),
    BOT: (SERVICE, intrusion_severity),
    WEB: (PAIR, intrusion_severity),
    EXPLOIT: (PAIR, intrusion_severity),
}


def class_policy(family: str, group: str | None) -> IncidentPolicy:
    """The rules for a model's class, which follow from its group."""
    fold, severity = _BY_GROUP.get(group or "", (SOURCE, _oddity_severity))
    name = "Unusual traffic" if family == UNKNOWN else family[:1].upper() + family[1:]
    pause = LONG_PAUSE if group == BOT else PAUSE
    return IncidentPolicy(family, fold, partial(_class_title, name), severity, pause=pause, group=group)


def _class_title(name: str, facts: IncidentFacts) -> str:
    words = [name]
    if facts.source_count:
        words.append(f"from {facts.source}")
    if facts.target_count:
        words.append(f"to {facts.service}")
    elif facts.port_count == 1:
        words.append(f"on port {facts.ports[0]}")
    return " ".join(words)
