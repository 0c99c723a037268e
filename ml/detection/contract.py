"""What every detector declares, reads and emits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ml.detection.inputs import Need
from ml.detection.policy import IncidentPolicy
from ml.detection.traffic_batch import Traffic
from ml.flows.coverage import Coverage
from ml.flows.hash_keys import key_of
from ml.flows.records import RECORD

PATHWAY = "behaviour"
LEAD = "lead"
TRAFFIC_PATTERN = "traffic pattern"
"""The competition of scans, floods and the like: a flow is part of at most one such attack."""


class DetectorSettings(BaseModel):
    """What an admin can tune. A subclass's title and docstring head its part of the form."""

    model_config = ConfigDict(extra="forbid", validate_default=True)

    enabled: bool = Field(default=True, title="Enabled", description="Raise incidents for this behaviour.")


@dataclass(frozen=True, eq=False)
class Assessment:
    """A detector's own account of an attack, for one that judges by more than the flows that it could point to.

    A later one with the same key replaces it, and so must cover the whole attack. Its flows are found by `flow_keys`.
    """

    key: str
    severity: str
    """low, medium or high, or `LEAD` for what is too weak to be an incident."""
    score: float
    title: str
    evidence: str
    sources: Sequence[str]
    """Who acts, such as the infected host, also behind a proxy or a resolver."""
    targets: Sequence[str]
    first_seen: float
    last_seen: float
    flow_keys: Sequence[int] | np.ndarray = ()
    """Any of flows' `connection`, `channel_keys` and `pair_keys`. Those of earlier assessments need not be repeated."""
    domains: Sequence[str] = ()
    indicators: Sequence[str] = ()
    technique: str | None = None
    """Where it is narrower than the detector's."""
    parts: Mapping[str, float] = field(default_factory=dict)
    """The signs that make up the score, each in plain words with its weight."""
    succeeded: bool = False
    """Whether the attack shows signs of success, such as a login after guesses."""


def channel_keys(src: np.ndarray, dst: np.ndarray, port: np.ndarray) -> np.ndarray:
    return key_of(src, dst, port)


def pair_keys(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    return key_of(src, dst)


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
    needs: tuple[Need, ...] = ()
    """What a source must show. The detector does not run on any other, and users are told why."""
    events: tuple[str, ...] = ()
    """The kinds of event of which it needs at least one, if it cannot work on flows alone."""
    reads_findings: bool = False
    """Whether it reads `Traffic.findings`. Any other detector may run beside the rest, in a thread of its own."""

    @property
    def exclusive_within(self) -> str:
        return self.competition or self.id

    def obstacle(self, coverage: Coverage) -> str | None:
        return next(filter(None, (need(coverage) for need in self.needs)), None)

    def assessed(self, assessment: Assessment) -> "Finding":
        """In a competition, an assessment makes an incident only if rivals leave it some flows."""
        return replace(self.finding(np.empty(0, RECORD), 0), assessment=assessment)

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
    assessment: Assessment | None = None

    def __len__(self) -> int:
        return len(self.flows)

    def take(self, index: np.ndarray) -> "Finding":
        return replace(self, flows=self.flows.take(index), scores=self.scores[index], pathways=self.pathways[index])

    def where(self, chosen: np.ndarray) -> "Finding":
        return self if chosen.all() else self.take(np.flatnonzero(chosen))
