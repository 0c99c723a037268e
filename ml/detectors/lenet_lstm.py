"""LeNet-5 and an LSTM, which read the same square of learned features and are joined before the heads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ml.detectors.classifier import Classifier, NetworkDesign, as_square, cross_entropies, scaling_for
from ml.detectors.rank_scaling import RankScaling
from ml.detectors.schedule import PublishedConfig, TrainingConfig
from ml.errors import InputError

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask

EXTRACTED = 100
LSTM_UNITS = 128
SLOPE = 0.1
TRAINING = TrainingConfig(3e-3, epochs=10, weight_decay=1e-5)
# The paper's Table 3. It names no optimizer, but a momentum implies SGD.
PUBLISHED = PublishedConfig(0.01, batch=32, epochs=20, weight_decay=1e-5, momentum=0.9)


class LenetLstm(Classifier):
    pathway = "lenet-lstm"
    effort = 15.0

    @classmethod
    def design(cls, task: "TrainingTask") -> NetworkDesign:
        config, scaling = PUBLISHED if task.published else TRAINING, scaling_for(task)
        return NetworkDesign(_build(task, scaling), config, cross_entropies(), scaling)


def _build(task: "TrainingTask", scaling: RankScaling) -> Any:
    from keras import Input, Model, layers, ops

    def activated(signal: Any) -> Any:
        return layers.LeakyReLU(SLOPE)(layers.BatchNormalization(momentum=0.9)(signal))

    low, high = scaling(np.stack([task.train.inputs.min(axis=0), task.train.inputs.max(axis=0)]))
    flow = Input(low.shape)
    # Min-max scaling, as a fixed first layer: every detector is given the same standard scores.
    scale = 1 / np.where(high > low, high - low, 1.0)
    signal = layers.Rescaling(scale.tolist(), (-low * scale).tolist())(flow)
    if "extractor" not in task.without:
        signal = activated(layers.Dense(EXTRACTED, use_bias=False)(signal))
    square = as_square(signal)

    branches = []
    if "lenet" not in task.without:
        signal = square[..., None]
        for filters in (6, 16):
            maps = activated(layers.Conv2D(filters, 5, padding="same", use_bias=False)(signal))
            signal = layers.MaxPooling2D(padding="same")(maps)
        signal = layers.Flatten()(signal)
        for units in (120, 84):
            signal = activated(layers.Dense(units, use_bias=False)(signal))
        branches.append(signal)
    if "lstm" not in task.without:
        branches.append(ops.mean(layers.LSTM(LSTM_UNITS, return_sequences=True, unroll=True)(square), axis=1))
    if not branches:
        raise InputError("The lenet-lstm detector needs at least one of its parts: lenet, lstm.")
    joined = ops.concatenate(branches, axis=1) if len(branches) > 1 else branches[0]
    return Model(flow, [layers.Dense(1)(joined), layers.Dense(len(task.classes), "softmax")(joined)])
