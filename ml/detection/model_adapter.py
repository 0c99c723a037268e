"""A trained model as a detector: its verdicts on a batch become one finding for each class."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from ml.detection import policy
from ml.detection.contract import TRAFFIC_PATTERN, Detector, Finding
from ml.detection.incident_wording import IncidentFacts
from ml.detection.policy import IncidentPolicy
from ml.detection.techniques import class_technique
from ml.flows.labels import BOT, DOS, EXPLOIT, GUESSING, PROBE, WEB
from ml.flows.table import UNKNOWN

COLUMNS = ("alert", "score", "family", "pathway")


class BatchScorer(Protocol):
    """What the pipeline needs of a model."""

    @property
    def dialect(self) -> str | None: ...

    @property
    def groups(self) -> Mapping[str, str | None]: ...

    @property
    def warning(self) -> str | None:
        """Why its classes are not to be trusted on the flows so far, if it is out of its depth."""
        ...

    @property
    def with_habits(self) -> Callable[[pa.Table], pa.Table] | None:
        """For a site baseline, what adds its features to flows. It scores flows once they have their names."""
        ...

    def take_in(self, batch: pa.Table) -> Callable[[], pa.Table | None]:
        """Note the next batch, and return what any thread may call for the four `COLUMNS`, unless they come later."""
        ...


OUT_OF_DISTRIBUTION = IncidentPolicy(
    UNKNOWN,
    group=None,
    technique=None,
    group_by=(),
    title=lambda _: "The model is out of its depth on this traffic",
    severity=lambda _: "low",
    evidence=lambda facts: (
        f"It flagged {facts.flows:,} of these flows, but much of this traffic is unlike what it was trained on, so "
        "neither its alerts nor its silence can be trusted. Train a model on traffic like this."
    ),
    pause=policy.LONG_PAUSE,
)
MODEL = Detector("model", OUT_OF_DISTRIBUTION, competition=TRAFFIC_PATTERN)

_BY_GROUP = {
    PROBE: (policy.SOURCE, policy.probing_severity),
    DOS: (policy.VICTIM, policy.flood_severity),
    GUESSING: (policy.PAIR_AND_SERVICE, policy.guessing_severity),
    BOT: (policy.SERVICE, policy.intrusion_severity),
    WEB: (policy.PAIR, policy.intrusion_severity),
    EXPLOIT: (policy.PAIR, policy.intrusion_severity),
}


def model_findings(flows: np.ndarray, verdicts: pa.Table, model: BatchScorer, *, trusted: bool) -> Iterator[Finding]:
    """`verdicts` has the `COLUMNS` of `flows`. The alerts of a model that is not trusted lose their classes."""
    index = np.flatnonzero(verdicts["alert"].to_numpy())
    alerts = verdicts.select(COLUMNS).take(index)
    (families, family), (pathways, pathway) = (_encoded(alerts[name]) for name in ("family", "pathway"))
    found = Finding(MODEL, OUT_OF_DISTRIBUTION, flows.take(index), alerts["score"].to_numpy(), pathways[pathway])
    if not trusted:
        yield found
        return
    for place, name in enumerate(families):
        own = found.where(family == place)
        yield Finding(MODEL, class_policy(name, model.groups.get(name)), own.flows, own.scores, own.pathways)


def class_policy(family: str, group: str | None) -> IncidentPolicy:
    """The policy for a model's class, which follows from its group."""
    group_by, severity = _BY_GROUP.get(group or "", (policy.SOURCE, _anomaly_severity))
    title = partial(_class_title, "Unusual traffic" if family == UNKNOWN else family[:1].upper() + family[1:])
    pause = policy.LONG_PAUSE if group == BOT else policy.PAUSE
    technique = class_technique(family, group)
    return IncidentPolicy(family, group, technique, group_by, title, severity, None, pause, "src" in group_by)


def _encoded(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct values, and each row's position among them."""
    encoded = column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
    return np.array(encoded.dictionary.to_pylist(), object), encoded.indices.to_numpy()


def _anomaly_severity(facts: IncidentFacts) -> str:
    return "medium" if facts.flows >= 100 else "low"


def _class_title(name: str, facts: IncidentFacts) -> str:
    words = [name]
    if facts.source_count:
        words.append(f"from {facts.source}")
    if facts.target_count:
        words.append(f"to {facts.service}")
    elif facts.port_count == 1:
        words.append(f"on port {facts.ports[0]}")
    return " ".join(words)
