"""A CNN-GRU with attention, which reads a flow's features as a square image laid out by rank."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.classifier import (
    Classifier,
    NetworkDesign,
    as_square,
    one_per_feature,
    scaling_for,
    side_of,
    softmax_weights,
)
from ml.detectors.contract import Attention
from ml.detectors.onnx_network import GRAPH
from ml.detectors.schedule import PublishedConfig, TrainingConfig
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask

FILTERS = (16, 32, 64)
GRU_UNITS = 64
DENSE_UNITS = 128
RANK_WEIGHT = 0.3
"""Ranks at full weight make it miss more of the attacks that it was not trained on."""
TRAINING = TrainingConfig(1.5e-3, epochs=10, weight_decay=1e-4)
PUBLISHED = PublishedConfig(5e-4, batch=512, monitor="val_f1", patience=10, weight_decay=1e-4)


class CnnGru(Classifier):
    pathway = "classifier"
    effort = 20.0

    @classmethod
    def design(cls, task: "TrainingTask") -> NetworkDesign:
        from keras import losses

        focal = losses.BinaryFocalCrossentropy(apply_class_balancing=True, alpha=0.25, gamma=2.0, from_logits=True)
        # Focal loss is about a tenth the size of cross-entropy; its weight evens the two heads.
        weighted = [(10.0, focal), (1.0, losses.SparseCategoricalCrossentropy())]
        network, averaged = _build(task)
        if task.published:
            return NetworkDesign(network, PUBLISHED, weighted)
        return NetworkDesign(network, TRAINING, weighted, scaling_for(task, RANK_WEIGHT), {GRAPH: averaged})

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        from ml.preparation.label_editing import with_edited_labels

        train = task.train if task.published else with_edited_labels(task.train, task.seed)
        return super().fit(replace(task, train=train), epochs, progress)

    def attention(self, inputs: np.ndarray, names: Sequence[str]) -> list[Attention]:
        _, _, *weights = self.outputs(inputs)
        if not weights:
            return []
        gates, steps = weights
        side = side_of(len(names))
        regions: list[list[str]] = [[] for _ in range(steps.shape[1])]
        for rank, name in enumerate(names):
            row, column = divmod(rank, side)
            regions[row // 4 * math.ceil(side / 4) + column // 4].append(name)
        labels = [
            f"Step {step}: {', '.join(region[:2]) or 'padding'}{f' and {len(region) - 2} more' * (len(region) > 2)}"
            for step, region in enumerate(regions, 1)
        ]
        return [Attention("Features", list(names), gates), Attention("GRU steps", labels, steps)]


def _build(task: "TrainingTask") -> tuple[Any, Any]:
    """The network, and the same with its log-odds averaged over both heads, which ranks doubtful flows better.

    After the heads come the attention over features and over steps.
    """
    from keras import Input, Model, layers, ops, regularizers

    def dense(units: int, activation: str | None = None, **settings: Any) -> Any:
        return layers.Dense(units, activation, kernel_regularizer=regularizers.L2(1e-4), **settings)

    def convolve(image: Any, filters: int, size: int) -> Any:
        image = layers.Conv2D(filters, size, padding="same", use_bias=False)(image)
        return layers.BatchNormalization(momentum=0.9)(image)

    def residual_block(image: Any, filters: int) -> Any:
        signal = convolve(ops.relu(convolve(image, filters, 3)), filters, 3)
        if "squeeze-excitation" not in task.without:
            squeezed = dense(filters // 4, "relu")(layers.GlobalAveragePooling2D(keepdims=True)(signal))
            signal *= dense(filters, "sigmoid")(squeezed)
        return ops.relu(signal + layers.Conv2D(filters, 1)(image))

    widths, attends, attention = [feature.width for feature in task.features], "attention" not in task.without, []
    flow = Input((sum(widths),))
    pixels = one_per_feature(flow, widths, dense)
    if attends:
        attention.append(softmax_weights(pixels, len(widths), dense))
        pixels *= attention[0] * len(widths)

    image = as_square(pixels)[..., None]
    for filters in FILTERS[:-1]:
        image = layers.MaxPooling2D(padding="same")(residual_block(image, filters))
    sequence = layers.Reshape((-1, FILTERS[-1]))(residual_block(image, FILTERS[-1]))
    if "gru" not in task.without:
        sequence = layers.Bidirectional(layers.GRU(GRU_UNITS, return_sequences=True, unroll=True))(sequence)
    if attends:
        attention.append(ops.softmax(dense(1)(dense(GRU_UNITS, "tanh")(sequence))[:, :, 0]))
        pooled = ops.sum(sequence * attention[1][:, :, None], axis=1)
    else:
        pooled = ops.mean(sequence, axis=1)
    summary = dense(DENSE_UNITS, "relu")(pooled)
    odds, logits = dense(1)(summary), dense(len(task.classes))(summary)
    family_odds = ops.logsumexp(logits[:, 1:], axis=1, keepdims=True) - logits[:, :1]
    rest = [layers.Activation("softmax")(logits), *attention]
    return Model(flow, [odds, *rest]), Model(flow, [(odds + family_odds) * 0.5, *rest])
