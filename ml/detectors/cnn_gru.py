"""A CNN-GRU with attention, which reads a flow's features as a square image laid out by rank."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.contract import Attention, Detection
from ml.detectors.network import Network
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task

FILTERS = (16, 32, 64)
GRU_UNITS = 64
DENSE_UNITS = 128


class CnnGru(Network):
    pathway = "classifier"
    scale = "log-odds of attack"
    effort = 25.0

    @classmethod
    def fit(cls, task: "Task", epochs: int, progress: Progress) -> Self:
        from ml.detectors import fitting  # isort: skip
        from keras import Model, losses
        from sklearn.metrics import f1_score

        fitting.begin(task.seed)
        network = _build([feature.width for feature in task.features], len(task.classes))
        heads = Model(network.input, network.outputs[:2])
        criteria = [
            losses.BinaryFocalCrossentropy(apply_class_balancing=True, alpha=0.25, gamma=2.0, from_logits=True),
            losses.SparseCategoricalCrossentropy(),
        ]
        # Focal loss is about a tenth the size of cross-entropy; this evens the two heads.
        weights = [10.0, 1.0]
        heads.compile(fitting.optimizer(), criteria, loss_weights=weights)
        held = task.validation.sample(fitting.MOST_VALIDATION_ROWS, task.seed)

        def validate() -> dict[str, float]:
            odds, families = outputs = fitting.predict(heads, held.inputs)
            parts = zip(weights, criteria, _answers(held.targets), outputs, strict=True)
            loss = sum(weight * criterion(truth, output) for weight, criterion, truth, output in parts)
            binary = f1_score(held.targets > 0, odds[:, 0] > 0, zero_division=0)
            named = f1_score(held.targets, families.argmax(axis=1), average="weighted", zero_division=0)
            return {"val_loss": float(loss + sum(heads.losses)), "val_f1": (binary + named) / 2}

        data = (task.train.inputs, _answers(task.train.targets))
        fitting.train(cls.pathway, heads, data, validate, epochs=epochs, seed=task.seed, progress=progress)
        return fitting.export(cls, network, held.inputs)

    def detect(self, inputs: np.ndarray) -> Detection:
        odds, families, *_ = self.run(inputs)
        return Detection(odds[:, 0].astype(np.float64), families.__getitem__)

    def attention(self, inputs: np.ndarray, names: Sequence[str]) -> list[Attention]:
        *_, gates, steps = self.run(inputs)
        side = _side(len(names))
        regions: list[list[str]] = [[] for _ in range(steps.shape[1])]
        for rank, name in enumerate(names):
            row, column = divmod(rank, side)
            regions[row // 4 * math.ceil(side / 4) + column // 4].append(name)
        labels = [
            f"Step {step}: {', '.join(region[:2]) or 'padding'}{f' and {len(region) - 2} more' * (len(region) > 2)}"
            for step, region in enumerate(regions, 1)
        ]
        return [Attention("Features", list(names), gates), Attention("GRU steps", labels, steps)]


def _answers(targets: np.ndarray) -> list[np.ndarray]:
    return [(targets > 0).astype(np.float32)[:, None], targets.astype(np.int32)]


def _side(features: int) -> int:
    return math.ceil(math.sqrt(features))


def _build(widths: list[int], classes: int) -> Any:
    """The network. Its outputs are the attack log-odds, class probabilities, feature attention and step attention."""
    from keras import Input, Model, layers, ops, regularizers

    def dense(units: int, activation: str | None = None, **settings: Any) -> Any:
        return layers.Dense(units, activation, kernel_regularizer=regularizers.L2(1e-4), **settings)

    def convolve(image: Any, filters: int, size: int) -> Any:
        image = layers.Conv2D(filters, size, padding="same", use_bias=False)(image)
        return layers.BatchNormalization(momentum=0.9)(image)

    def residual_block(image: Any, filters: int) -> Any:
        signal = convolve(ops.relu(convolve(image, filters, 3)), filters, 3)
        squeezed = dense(filters // 4, "relu")(layers.GlobalAveragePooling2D(keepdims=True)(signal))
        return ops.relu(signal * dense(filters, "sigmoid")(squeezed) + layers.Conv2D(filters, 1)(image))

    flow = Input((sum(widths),))
    # A category's one-hot columns become one learned pixel, so that every feature has one place in the image.
    pieces, at = [], 0
    for width, run in itertools.groupby(widths):
        count = len(list(run))
        for span in [count] if width == 1 else [width] * count:
            piece = flow[:, at : at + span]
            pieces.append(piece if width == 1 else dense(1)(piece))
            at += span
    pixels = ops.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]

    gates = dense(len(widths), "softmax", kernel_initializer="zeros")(pixels)
    side = _side(len(widths))
    image = ops.pad(pixels * gates * len(widths), [(0, 0), (0, side * side - len(widths))])
    image = layers.Reshape((side, side, 1))(image)
    for filters in FILTERS[:-1]:
        image = layers.MaxPooling2D(padding="same")(residual_block(image, filters))
    image = residual_block(image, FILTERS[-1])

    sequence = layers.Reshape((-1, FILTERS[-1]))(image)
    sequence = layers.Bidirectional(layers.GRU(GRU_UNITS, return_sequences=True, unroll=True))(sequence)
    steps = ops.softmax(dense(1)(dense(GRU_UNITS, "tanh")(sequence))[:, :, 0])
    summary = dense(DENSE_UNITS, "relu")(ops.sum(sequence * steps[:, :, None], axis=1))
    return Model(flow, [dense(1)(summary), dense(classes, "softmax")(summary), gates, steps])
