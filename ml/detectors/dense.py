"""A small dense network with attention over features. It draws smooth borders where trees draw steps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ml.detectors.blocks import softmax_weights
from ml.detectors.classifier import Classifier, Design, cross_entropies
from ml.detectors.contract import Attention, CrossValidated
from ml.detectors.folds import out_of_fold
from ml.detectors.pace import Pace
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task

FOLDS = 2
PACE = Pace(8e-3, epochs=12)


class Dense(Classifier, CrossValidated):
    pathway = "network"
    effort = 1.5
    batch = 512

    @classmethod
    def design(cls, task: "Task") -> Design:
        from keras import Input, Model, layers, ops

        widths = [feature.width for feature in task.features]
        flow = signal = Input((sum(widths),))
        attention = []
        if "attention" not in task.without:
            attention.append(softmax_weights(flow, len(widths), layers.Dense))
            # A product spreads the weights over one-hot columns far faster than ONNX Runtime gathers them.
            spreading = np.repeat(np.eye(len(widths), dtype=np.float32), widths, axis=1)
            gates = attention[0] if max(widths) == 1 else ops.matmul(attention[0], spreading)
            signal = flow * gates * len(widths)
        signal = layers.Dense(64, "relu")(layers.Dense(128, "relu")(signal))
        heads = [layers.Dense(1)(signal), layers.Dense(len(task.classes), "softmax")(signal)]
        network = Model(flow, [*heads, *attention])
        return Design(network, PACE, cross_entropies())

    def cross_scores(self, task: "Task", epochs: int, progress: Progress) -> np.ndarray:
        def rehearse(rest: "Task", inputs: np.ndarray) -> np.ndarray:
            design, _ = self.trained(rest, epochs, Progress())
            return np.asarray(design.network(inputs)[0])[:, 0]

        return out_of_fold(task, FOLDS, progress, rehearse)

    def attention(self, inputs: np.ndarray, names: Sequence[str]) -> list[Attention]:
        return [Attention("Features", list(names), weights) for weights in self.run(inputs)[2:]]
