"""An incident: the alerting flows of one attack, as an analyst reads them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

SEVERITIES = ("low", "medium", "high")
BY_ANALYST = "analyst"
"""The pathway of an incident that was opened from a search."""
MOST_HOSTS = 100
"""How many hosts an incident lists on each side."""


@dataclass
class DetectedIncident:
    """Counts cover every member flow; lists hold the most active few."""

    key: str
    """Stable within a run, so that a live incident grows in place."""
    family: str
    pathway: str
    title: str
    evidence: str
    """A sentence with counts for a behaviour; empty for a model's class."""
    severity: str
    """How much it matters if true, one of `SEVERITIES`. How likely it is to be true is `score`."""
    score: float
    flows: int
    sources: list[str]
    targets: list[str]
    source_count: int
    target_count: int
    source_flows: list[int]
    target_flows: list[int]
    ports: list[int]
    first_seen: datetime | None
    last_seen: datetime | None
    activity: list[tuple[datetime, int]]
    """Flows begun in each of at most 48 equal spans of time."""
    rows: np.ndarray
    """Sorted positions of the member flows in the run. Live, only those added since the last report."""
    alerts: list[tuple[int, float]]
    """Row and score of up to 20 of the strongest member flows."""
    port_count: int = 0
    group: str | None = None
    """The kind of threat: one of `ml.flows.labels.GROUPS`."""
    technique: str | None = None
    """The id of the ATT&CK technique that it is consistent with."""
    domains: list[str] = field(default_factory=list)
    """The names involved, with their registered domains."""
    indicators: list[str] = field(default_factory=list)
    """The entries of threat lists that matched, as their lists spell them."""
    parts: dict[str, float] = field(default_factory=dict)
    """The signs that make up the score, with their weights."""
    lead: bool = False
    """Whether it is too weak to interrupt anyone. Only a site baseline's lead has flows."""
    next_step: str = ""
    """What an analyst should check first."""
    fully_named: bool = False
    """Whether `domains` account for all of it. A sweep that reached one named host among many has a domain too."""
    assessed: bool = False
    """Whether a detector's assessment describes it. It may then change without gaining a flow."""
    succeeded: bool = False
    """Whether the attack shows signs of success, such as a login after guesses."""
    priority: int = 0
    """How dangerous it is beside other incidents: the sum of `priority_parts`."""
    priority_parts: dict[str, int] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        """What users read, in types that JSON has."""
        fields = {name: value for name, value in vars(self).items() if name not in ("rows", "fully_named", "assessed")}
        return fields | {
            "first_seen": self.first_seen and self.first_seen.isoformat(),
            "last_seen": self.last_seen and self.last_seen.isoformat(),
            "activity": [[time.isoformat(), flows] for time, flows in self.activity],
            "alerts": [list(alert) for alert in self.alerts],
        }


def worst_first(incidents: list[DetectedIncident]) -> list[DetectedIncident]:
    """By priority, and then by size."""
    return sorted(incidents, key=lambda one: (-one.priority, -one.flows, -one.score, one.key))
