"""What every detector declares, reads and emits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ml.detection.policy import IncidentPolicy

PATHWAY = "behaviour"
TRAFFIC_PATTERN = "traffic pattern"
"""The competition of scans, floods and the like: a flow is part of at most one such attack."""


class DetectorSettings(BaseModel):
    """What an admin can tune. A subclass's title and docstring head its part of the form."""

    model_config = ConfigDict(extra="forbid", validate_default=True)

    enabled: bool = Field(default=True, title="Enabled", description="Raise incidents for this behaviour.")


@dataclass(frozen=True)
class Traffic:
    """The next part of a stream, as detectors see it."""

    flows: np.ndarray
    """`ml.flows.records.RECORD`s with hosts and times, in order of their ends. `row` identifies a flow. Live, a flow
    may come several times as a snapshot before it ends, always with the same negative `row`."""
    now: float
    """The time that the traffic has reached. State must expire by this, never by one record's time."""


@dataclass(frozen=True, eq=False)
class Detector:
    id: str
    """Stable, since settings are stored under it."""
    policy: IncidentPolicy
    """Its family, kind of threat and ATT&CK technique, and how its findings are grouped and worded."""
    settings: type[DetectorSettings] = DetectorSettings
    start: Callable[["Detector", Any], Callable[[Traffic], Iterable["Finding"]]] | None = None
    """Given the detector and its settings, returns what reads one stream. None for a model, which reads verdicts."""
    competition: str = ""
    """Detectors that name the same one are rival explanations, so only the first in the registry keeps a flow."""
    pathway: str = PATHWAY

    @property
    def exclusive_within(self) -> str:
        return self.competition or self.id

    def finding(self, flows: np.ndarray, scores: np.ndarray | float, *, indirect: bool = False) -> "Finding":
        each = np.broadcast_to(np.float32(scores), len(flows))
        return Finding(self, self.policy, flows, each, np.full(len(flows), self.pathway, object), indirect)


@dataclass(frozen=True, eq=False)
class Finding:
    """One detector's claim about some flows, which may be from earlier in the stream. A flow may have several."""

    detector: Detector
    policy: IncidentPolicy
    flows: np.ndarray
    scores: np.ndarray
    pathways: np.ndarray
    indirect: bool = False
    """Whether the flows only accompany the attack, so that a rival's direct finding takes them."""
    counted: bool = False
    """Whether an incident already counted the flows while they were open."""

    def __len__(self) -> int:
        return len(self.flows)

    def take(self, index: np.ndarray) -> "Finding":
        return replace(self, flows=self.flows.take(index), scores=self.scores[index], pathways=self.pathways[index])

    def where(self, chosen: np.ndarray) -> "Finding":
        return self if chosen.all() else self.take(np.flatnonzero(chosen))
