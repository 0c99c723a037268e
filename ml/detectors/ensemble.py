"""A mixture of three networks, with a gate that weights them for each flow."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.classifier import (
    Classifier,
    NetworkDesign,
    cross_entropies,
    one_per_feature,
    scaling_for,
    softmax_weights,
)
from ml.detectors.contract import Attention
from ml.detectors.schedule import PublishedConfig, TrainingConfig
from ml.errors import InputError
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask

LEARNERS = {"cnn": "CNN", "lstm": "LSTM", "feed-forward": "Feed-forward"}
NAMES = "learners.json"
# The LSTM takes several features a step: one a step costs four times as much, and features have no order to learn.
LSTM_STEPS = 6
TRAINING = TrainingConfig(1e-2, epochs=8)
# The paper's text shows only that it trains for at least 50 epochs, so this is Keras's default Adam.
PUBLISHED = PublishedConfig(1e-3, batch=256, epochs=50)


class Ensemble(Classifier):
    pathway = "ensemble"
    effort = 10.0

    @classmethod
    def design(cls, task: "TrainingTask") -> NetworkDesign:
        from keras import losses

        network = _build(task)
        # Each learner has its own loss too, or the gate would favour the fastest to converge and the others never
        # train.
        own = [(1 / len(_learners(task)), losses.SparseCategoricalCrossentropy()) for _ in _learners(task)]
        return NetworkDesign(
            network, PUBLISHED if task.published else TRAINING, [*cross_entropies(), *own], scaling_for(task)
        )

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        detector = super().fit(task, epochs, progress)
        detector.files[NAMES] = json.dumps([LEARNERS[name] for name in _learners(task)]).encode()
        return detector

    def learners(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Each learner's own class probabilities."""
        return dict(zip(json.loads(self.files[NAMES]), self.outputs(inputs)[2:], strict=False))

    def attention(self, inputs: np.ndarray, names: Sequence[str]) -> list[Attention]:
        learners = json.loads(self.files[NAMES])
        gate, *features = self.outputs(inputs)[2 + len(learners) :]
        return [Attention("Learners", learners, gate), *(Attention("Features", list(names), each) for each in features)]


def _learners(task: "TrainingTask") -> list[str]:
    if kept := [name for name in LEARNERS if name not in task.without]:
        return kept
    raise InputError(f"The ensemble needs at least one of its learners: {', '.join(LEARNERS)}.")


def _build(task: "TrainingTask") -> Any:
    """The network. After its heads come each learner's probabilities, the gate, and the attention over features."""
    from keras import Input, Model, layers, ops

    widths = [feature.width for feature in task.features]
    flow = Input((sum(widths),))
    signal, attention = one_per_feature(flow, widths, layers.Dense), []
    if "attention" not in task.without:
        attention.append(softmax_weights(signal, len(widths), layers.Dense))
        signal *= attention[0] * len(widths)

    def cnn() -> Any:
        # As an image one row high, ONNX Runtime does the convolution, its activation and the mean in one layout.
        maps = layers.Conv2D(64, (1, 3), padding="same", activation="relu")(signal[:, None, :, None])
        return layers.Dense(128, "relu")(layers.GlobalAveragePooling2D()(maps))

    def lstm() -> Any:
        size = math.ceil(len(widths) / LSTM_STEPS)
        steps = layers.Reshape((-1, size))(ops.pad(signal, [(0, 0), (0, -len(widths) % size)]))
        return layers.Dense(64, "relu")(layers.BatchNormalization(momentum=0.9)(layers.LSTM(128, unroll=True)(steps)))

    def feed_forward() -> Any:
        return layers.Dense(64, "relu")(layers.Dense(128, "relu")(signal))

    bodies = {"cnn": cnn, "lstm": lstm, "feed-forward": feed_forward}
    logits = [layers.Dense(len(task.classes))(bodies[name]()) for name in _learners(task)]
    answers = [ops.softmax(each) for each in logits]
    stacked = ops.stack(logits, axis=1)
    if "gate" in task.without:
        relevance = stacked[:, :, 0] * 0.0
    else:
        relevance = layers.Dense(len(logits), kernel_initializer="zeros")(layers.Flatten()(ops.softmax(stacked)))
    # Eqs. 36 and 37 in logarithms, so that the log-odds still ranks flows whose probability has rounded to 1.
    mixed = ops.logsumexp(ops.log_softmax(stacked) + ops.log_softmax(relevance)[:, :, None], axis=1)
    odds = ops.logsumexp(mixed[:, 1:], axis=1, keepdims=True) - mixed[:, :1]
    return Model(flow, [odds, ops.softmax(mixed), *answers, ops.softmax(relevance), *attention])
