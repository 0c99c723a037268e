"""A small dense network with attention over features. Its decision boundary is smooth, unlike that of trees."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ml.detectors.classifier import Classifier, NetworkDesign, cross_entropies, softmax_weights
from ml.detectors.contract import Attention, CrossValidated, out_of_fold
from ml.detectors.schedule import TrainingConfig
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask

FOLDS = 2
TRAINING = TrainingConfig(8e-3, epochs=12)


class Dense(Classifier, CrossValidated):
    pathway = "network"
    effort = 1.5
    batch = 512

    @classmethod
    def design(cls, task: "TrainingTask") -> NetworkDesign:
        from keras import Input, Model, layers, ops

        widths = [feature.width for feature in task.features]
        flow = signal = Input((sum(widths),))
        attention = []
        if "attention" not in task.without:
            attention.append(softmax_weights(flow, len(widths), layers.Dense))
            # A matrix product repeats the weights over one-hot columns far faster than ONNX Runtime's Gather.
            spreading = np.repeat(np.eye(len(widths), dtype=np.float32), widths, axis=1)
            gates = attention[0] if max(widths) == 1 else ops.matmul(attention[0], spreading)
            signal = flow * gates * len(widths)
        signal = layers.Dense(64, "relu")(layers.Dense(128, "relu")(signal))
        heads = [layers.Dense(1)(signal), layers.Dense(len(task.classes), "softmax")(signal)]
        network = Model(flow, [*heads, *attention])
        return NetworkDesign(network, TRAINING, cross_entropies())

    def cross_scores(self, task: "TrainingTask", epochs: int, progress: Progress) -> np.ndarray:
        def fit_and_score(rest: "TrainingTask", inputs: np.ndarray) -> np.ndarray:
            design, _ = self.trained(rest, epochs, Progress())
            return np.asarray(design.network(inputs)[0])[:, 0]

        return out_of_fold(task, FOLDS, progress, fit_and_score)

    def attention(self, inputs: np.ndarray, names: Sequence[str]) -> list[Attention]:
        return [Attention("Features", list(names), weights) for weights in self.outputs(inputs)[2:]]
