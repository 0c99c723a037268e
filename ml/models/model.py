"""A trained model: from flows to decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa

from ml.detectors.contract import AlertPathway, Attention, Combiner, Detection, TrainableDetector
from ml.flows.dialects.habit_features import HABITS
from ml.flows.host_context import CONTEXT
from ml.flows.model_inputs import model_inputs
from ml.flows.table import BENIGN, UNKNOWN, dialect_of, plain_name
from ml.models.calibration import THRESHOLD, Calibration
from ml.models.manifest import ModelManifest
from ml.models.out_of_distribution import TrainingDistribution
from ml.models.scorer import FlowSource, ModelScorer
from ml.preparation.encoding import hash_values, to_inputs, to_values
from ml.preparation.host_baseline import HostBaseline
from ml.preparation.host_counts import HostCounts
from ml.preparation.windows import FlowWindows

# An alert takes the likeliest attack class as its family, unless even that class is this unlikely.
MIN_FAMILY_PROBABILITY = 0.1
WINDOW_BATCH = 2_048
BENIGN_SAMPLE = 2_000


@dataclass
class FlowScores:
    """A model's scores of some flows. Arrays have one row per flow."""

    pathways: list[str]
    classes: list[str]
    raw: np.ndarray
    scores: np.ndarray
    """One column per pathway, like `raw`, from 0 to 1."""
    probabilities: np.ndarray
    """One column per class; zero for flows whose family was not asked for."""

    def nearest_families(self) -> pa.Array:
        """Each flow's likeliest attack class, however unlikely, and so what an `unknown` alert is most like.

        It is null where the model knows no attack, or the flow's family was not asked for.
        """
        attacks = np.column_stack([np.zeros(len(self.probabilities)), self.probabilities[:, 1:]])
        return pa.array([None, *self.classes[1:]], pa.string()).take(attacks.argmax(axis=1))

    def decisions(self) -> pa.Table:
        """The columns `alert`, `score`, `family` and `pathway`."""
        fired = self.scores >= THRESHOLD
        alerts = fired.any(axis=1)
        # The last column stands for "unknown", which wins when no attack class is likelier.
        attacks = np.column_stack([self.probabilities[alerts, 1:], np.full(alerts.sum(), MIN_FAMILY_PROBABILITY)])
        families = np.zeros(len(fired), dtype=np.int32)
        families[alerts] = attacks.argmax(axis=1) + 1
        bits = 1 << np.arange(len(self.pathways))
        combinations = ["+".join(compress(self.pathways, code & bits)) or None for code in range(1 << len(bits))]
        return pa.table(
            {
                "alert": alerts,
                "score": self.scores.max(axis=1),
                "family": pa.array([BENIGN, *self.classes[1:], UNKNOWN]).take(families),
                "pathway": pa.array(combinations, pa.string()).take(fired @ bits),
            }
        )


@dataclass
class TrainedModel:
    manifest: ModelManifest
    detectors: list[AlertPathway]
    calibration: Calibration
    benign: np.ndarray
    """Values of a sample of benign training flows, which explanations compare with."""
    background: np.ndarray
    """A few representatives of those flows, which are SHAP's background."""
    trained_on: np.ndarray
    """Sorted hashes of the training flows' values."""
    distribution: TrainingDistribution | None = None
    """Absent from the baselines that studies make."""
    host_baseline: HostBaseline | HostCounts | None = None

    @property
    def columns(self) -> list[str]:
        return [feature.column for feature in self.manifest.features]

    @property
    def dialect(self) -> str | None:
        """The source whose own columns the model needs, or None if core features are enough."""
        return next(filter(None, map(dialect_of, self.columns)), None)

    @property
    def groups(self) -> dict[str, str | None]:
        return self.manifest.groups

    @property
    def pathways(self) -> list[str]:
        return [detector.pathway for detector in self.detectors]

    @property
    def windowed(self) -> bool:
        """Whether a flow's score depends on the flows before it."""
        return self.manifest.window > 1

    @property
    def contextual(self) -> bool:
        """Whether it reads what a flow's hosts did in the minute before."""
        return not CONTEXT.keys().isdisjoint(self.columns)

    @property
    def reads_names(self) -> bool:
        """Whether it reads what events said of a flow, as `ml.pipeline.core.NAME_COLUMNS`."""
        return isinstance(self.host_baseline, HostBaseline)

    def inputs_of(self, batch: pa.Table) -> pa.Table:
        """The columns that the model reads. Input that lacks them is refused."""
        if self.host_baseline and HABITS.keys().isdisjoint(batch.column_names):
            batch = self.host_baseline.added_to(batch)
        return model_inputs(batch, self.columns)

    def with_habits(self, batch: pa.Table) -> pa.Table:
        """Flows with the features that compare them with the site's habits. Flows that it cannot read are refused."""
        assert self.host_baseline
        batch = self.host_baseline.added_to(batch)
        model_inputs(batch, [column for column in self.columns if column not in CONTEXT])
        return batch

    def values(self, batch: pa.Table) -> np.ndarray:
        return to_values(self.manifest.features, self.inputs_of(batch))

    def raw_scores(self, values: np.ndarray, pathway: int, windows: FlowWindows | None = None) -> np.ndarray:
        """One pathway's scores of variations on a flow, all with that flow's window."""
        windows = windows and windows.take(np.zeros(len(values), dtype=int))
        first = 0 if isinstance(self.detectors[pathway], Combiner) else pathway
        inputs = to_inputs(self.manifest.features, values)
        return detect_all(self.detectors[first : pathway + 1], inputs, windows)[-1].scores

    def assess(
        self, values: np.ndarray, windows: FlowWindows | None = None, *, every_family: bool = False
    ) -> FlowScores:
        """Run every pathway. Class probabilities are worked out only for alerts, unless `every_family` is set."""
        inputs = to_inputs(self.manifest.features, values)
        detections = detect_all(self.detectors, inputs, windows) if len(values) else []
        raw = np.array([detection.scores for detection in detections]).reshape(len(self.detectors), -1).T
        scores = self.calibration.scores(raw)
        named = np.flatnonzero((scores >= THRESHOLD).any(axis=1) | every_family)
        probabilities = np.zeros((len(values), len(self.manifest.classes)), dtype=np.float32)
        namers = [detection.families for detection in detections if detection.families][: self.manifest.namers]
        if len(named) and namers:
            probabilities[named] = np.mean([families(named) for families in namers], axis=0)
        return FlowScores(self.pathways, self.manifest.classes, raw, scores, probabilities)

    def scorer(self, whole: FlowSource | None = None, *, capture_order: bool = False) -> ModelScorer:
        """A scorer for the batches of one file or one sensor. Only a windowed or contextual model calls `whole`."""
        return ModelScorer(self, whole, capture_order)

    def score(self, batch: pa.Table) -> pa.Table:
        """The columns `alert`, `score`, `family` and `pathway` for one batch, with no context from other batches."""
        return self.scorer().score(batch)

    def attention(self, values: np.ndarray, windows: FlowWindows | None = None) -> list[Attention]:
        """The weights of every attention layer of every detector."""
        inputs = to_inputs(self.manifest.features, values)
        names, found = [plain_name(column) for column in self.columns], []
        for detector in self.detectors:
            found += detector.attention(
                windows.stacked(inputs) if windows and detector.reads_windows else inputs, names
            )
        return found

    def was_trained_on(self, values: np.ndarray) -> np.ndarray:
        hashes = hash_values(values)
        return self.trained_on[np.searchsorted(self.trained_on, hashes) % len(self.trained_on)] == hashes


def detect_all(pathways: Sequence[AlertPathway], inputs: np.ndarray, windows: FlowWindows | None) -> list[Detection]:
    found: list[Detection] = []
    for pathway in pathways:
        if isinstance(pathway, Combiner):
            found.append(pathway.combine(found))
        elif isinstance(pathway, TrainableDetector):
            found.append(_detect(pathway, inputs, windows))
    return found


def _detect(detector: TrainableDetector, inputs: np.ndarray, windows: FlowWindows | None) -> Detection:
    """Run a detector, on windows if there are any and it reads them."""
    if windows is None or not detector.reads_windows:
        return detector.detect(inputs)
    pieces = [slice(start, start + WINDOW_BATCH) for start in range(0, len(inputs), WINDOW_BATCH)]
    found = [detector.detect(windows.take(piece).stacked(inputs[piece])) for piece in pieces]
    families = [each.families(np.arange(len(each.scores))) for each in found if each.families]
    scores = np.concatenate([each.scores for each in found])
    return Detection(scores, np.concatenate(families).__getitem__ if families else None)
