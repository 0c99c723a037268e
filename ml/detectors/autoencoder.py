"""An autoencoder with skip connections, trained on all known classes. What it rebuilds badly is unfamiliar."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.contract import Detection
from ml.detectors.network import GRAPH, Network
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task

WIDTHS = (1024, 512, 256)
CODE = 16
# Its score is a ranking of flows, which settles long before the error stops falling.
MOST_EPOCHS = 20


class Autoencoder(Network):
    pathway = "autoencoder"
    scale = "log of the reconstruction error"
    effort = 4.0

    @classmethod
    def fit(cls, task: "Task", epochs: int, progress: Progress) -> Self:
        from ml.detectors import fitting

        fitting.begin(task.seed)
        inputs = task.train.inputs
        held = task.validation.sample(fitting.MOST_VALIDATION_ROWS, task.seed).inputs
        network = _build(inputs.shape[1])
        network.compile(fitting.optimizer(), "mse")

        def validate() -> dict[str, float]:
            return {"val_loss": float(np.square(fitting.predict(network, held)[0] - held).mean())}

        schedule = fitting.Schedule(len(inputs), min(epochs, MOST_EPOCHS), task.seed)
        fitting.train(cls.pathway, network, lambda rows: (inputs[rows],) * 2, validate, schedule, progress)
        return fitting.export(cls, {GRAPH: network}, held)

    def detect(self, inputs: np.ndarray) -> Detection:
        return Detection(np.log(self.errors(inputs).mean(axis=1, dtype=np.float64) + 1e-12))

    def errors(self, inputs: np.ndarray) -> np.ndarray:
        return np.square(self.run(inputs)[0] - inputs)


def _build(width: int) -> Any:
    from keras import Input, Model, layers

    flow = signal = Input((width,))
    skips = []
    for units in WIDTHS:
        signal = layers.Dense(units, activation="relu")(signal)
        skips.append(signal)
    signal = layers.Dense(CODE)(signal)
    for units, skip in zip(WIDTHS[::-1], skips[::-1], strict=True):
        signal = layers.Dense(units, activation="relu")(signal) + skip
    return Model(flow, layers.Dense(width)(signal))
