"""Scores names with the network that ships in the package."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ml.detection.generated_names.features import INPUTS, NameStatistics, by_length
from ml.detection.generated_names.labels import ChosenLabel, chosen_label

SHIPPED = Path(__file__).with_name("shipped")
GRAPH, STATISTICS, EVALUATION = "network.onnx", "statistics.npz", "evaluation.json"


class NameScorer:
    def __init__(self, graph: bytes, statistics: NameStatistics) -> None:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, settings, providers=["CPUExecutionProvider"])
        self._statistics = statistics

    def run(self, labels: Sequence[ChosenLabel]) -> list[np.ndarray]:
        """The logits and attention for labels of one length."""
        return self._session.run(None, dict(zip(INPUTS, self._statistics.inputs(labels), strict=True)))

    def scores(self, labels: Sequence[ChosenLabel | None]) -> np.ndarray:
        scores = np.zeros(len(labels))
        for places in by_length(labels):
            logits = self.run([label for place in places if (label := labels[place])])[0]
            scores[places] = np.exp(-np.logaddexp(0, -logits[:, 0].astype(float)))
        return scores


@cache
def _scorer() -> NameScorer:
    return NameScorer((SHIPPED / GRAPH).read_bytes(), NameStatistics.load(SHIPPED / STATISTICS))


@cache
def evaluation() -> dict[str, Any]:
    """The curves and figures that training measured, and the scores that 10%, 1% and 0.1% of popular names exceed."""
    return json.loads((SHIPPED / EVALUATION).read_text())


def name_scores(names: Sequence[str]) -> np.ndarray:
    """From 0 to 1, higher for a name that is more likely generated. What has no `chosen_label` scores 0."""
    labels = list(map(chosen_label, names))
    return _scorer().scores(labels) if any(labels) else np.zeros(len(names))


def character_attention(name: str) -> list[tuple[str, float]]:
    """Each character of the name's chosen label, with its share of the network's attention."""
    if not (chosen := chosen_label(name)):
        return []
    return list(zip(chosen.label, _scorer().run([chosen])[1].ravel().tolist(), strict=True))
