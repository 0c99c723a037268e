"""A trained model: from flows to decisions."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.detectors.contract import Detector
from ml.evaluation.calibration import THRESHOLD, Calibration
from ml.flows.inputs import model_inputs
from ml.flows.table import BENIGN, PIECES, dialect_of
from ml.manifest import Manifest
from ml.preparation.encoding import to_inputs, to_values

UNKNOWN = "unknown"
# An alert takes the likeliest attack class as its family, unless even that class is this unlikely.
LEAST_FAMILY_PROBABILITY = 0.1


@dataclass
class Assessment:
    """What a model makes of some flows. Arrays have one row per flow."""

    pathways: list[str]
    classes: list[str]
    raw: np.ndarray
    scores: np.ndarray
    """One column per pathway, like `raw`, from 0 to 1."""
    probabilities: np.ndarray
    """One column per class; zero for flows whose family was not asked for."""

    def decisions(self) -> pa.Table:
        """The columns `alert`, `score`, `family` and `pathway`."""
        fired = self.scores >= THRESHOLD
        alerts = fired.any(axis=1)
        attacks = self.probabilities[alerts, 1:]
        families = np.zeros(len(alerts), dtype=np.int32)
        families[alerts] = np.where(
            attacks.max(axis=1) >= LEAST_FAMILY_PROBABILITY, attacks.argmax(axis=1) + 1, len(self.classes)
        )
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
class Model:
    manifest: Manifest
    detectors: list[Detector]
    calibration: Calibration
    benign: np.ndarray
    """Values of a sample of benign training flows, which explanations compare with."""
    background: np.ndarray
    """A few of them that stand for the rest."""
    trained_on: np.ndarray
    """Sorted hashes of the training flows' values."""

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

    def values(self, batch: pa.Table) -> np.ndarray:
        """A batch's values for this model. Input that lacks its columns is refused."""
        return to_values(self.manifest.features, model_inputs(batch, self.columns))

    def raw_scores(self, values: np.ndarray, pathway: int) -> np.ndarray:
        return self.detectors[pathway].detect(to_inputs(self.manifest.features, values)).scores

    def assess(self, values: np.ndarray, *, every_family: bool = False) -> Assessment:
        """Run every pathway. Class probabilities are worked out only for alerts, unless `every_family` is set."""
        inputs = to_inputs(self.manifest.features, values)
        detections = [detector.detect(inputs) for detector in self.detectors] if len(values) else []
        raw = np.array([detection.scores for detection in detections]).reshape(len(self.detectors), -1).T
        scores = self.calibration.scores(raw)
        named = np.flatnonzero((scores >= THRESHOLD).any(axis=1) | every_family)
        probabilities = np.zeros((len(values), len(self.manifest.classes)), dtype=np.float32)
        if len(named):
            probabilities[named] = np.mean([found.families(named) for found in detections if found.families], axis=0)
        return Assessment(self.pathways, self.manifest.classes, raw, scores, probabilities)

    def score(self, batch: pa.Table) -> pa.Table:
        """The columns `alert`, `score`, `family` and `pathway` for each flow of a batch."""
        if PIECES not in batch.column_names:
            return self.assess(self.values(batch)).decisions()
        _, decisions, worst = self._score_pieces(batch)
        unscored = pa.Table.from_pylist([{"alert": False, "score": 0.0, "family": BENIGN}], decisions.schema)
        return pa.concat_tables([decisions, unscored]).take(worst)

    def scored_form(self, flow: pa.Table) -> pa.Table:
        """What was scored for one flow: itself or its worst piece. It has no rows if the model could not see the flow."""
        if PIECES not in flow.column_names:
            return flow
        pieces, _, worst = self._score_pieces(flow)
        return pieces.take(worst) if pieces.num_rows else pieces

    def was_trained_on(self, values: np.ndarray) -> np.ndarray:
        hashes = hash_values(values)
        return self.trained_on[np.searchsorted(self.trained_on, hashes) % len(self.trained_on)] == hashes

    def _score_pieces(self, batch: pa.Table) -> tuple[pa.Table, pa.Table, np.ndarray]:
        """All pieces, their decisions, and each flow's worst piece; one past the last for a flow that has none."""
        lists = batch[PIECES].combine_chunks()
        pieces = pa.Table.from_struct_array(lists.flatten())
        decisions = self.assess(self.values(pieces)).decisions()
        order = np.argsort(decisions["score"].to_numpy(), kind="stable")
        worst = np.full(batch.num_rows, pieces.num_rows)
        # Where an index repeats, NumPy keeps the last value assigned, which is the piece with the highest score.
        worst[pc.list_parent_indices(lists).to_numpy()[order]] = order
        return pieces, decisions, worst


def hash_values(values: np.ndarray) -> np.ndarray:
    import pandas as pd

    return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()
