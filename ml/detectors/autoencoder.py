"""An autoencoder with skip connections, trained on all known classes. What it rebuilds badly is unfamiliar."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.contract import Detection
from ml.detectors.network import GRAPH, Network
from ml.detectors.pace import Pace
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.detectors.fitting import Lesson
    from ml.preparation.task import Task

WIDTHS = (1024, 512, 256)
CODE = 16
# Trained harder, or on the rows that it rebuilds worst, it learns to rebuild unfamiliar flows too.
PACE = Pace(1e-3, epochs=6, weight_decay=1e-4, hard_share=0)


class Autoencoder(Network):
    pathway = "autoencoder"
    scale = "log of the reconstruction error"
    effort = 4.0

    @classmethod
    def fit(cls, task: "Task", epochs: int, progress: Progress) -> Self:
        from ml.detectors import fitting
        from ml.detectors.integers import in_integers

        fitting.begin(task.seed)
        lesson, held = cls.lesson(task)
        fitting.train(cls.pathway, lesson, epochs, task.seed, progress)
        files = fitting.export(cls, {GRAPH: lesson.network}, held).files
        # Most of a flow passes by the outer skip connection, in full precision, so the error barely feels the rounding.
        return cls(files | {GRAPH: in_integers(files[GRAPH])})

    @staticmethod
    def lesson(task: "Task") -> tuple["Lesson", np.ndarray]:
        """What a new network is to learn, and the inputs that it is validated on."""
        from ml.detectors import fitting  # isort: skip
        from keras import losses

        inputs, held = task.train.inputs, task.validation.sample(fitting.MOST_VALIDATION_ROWS, task.seed).inputs
        network, squared = _build(inputs.shape[1]), [(1.0, losses.MeanSquaredError())]

        def batch_of(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            return inputs[rows], [inputs[rows]]

        def validate() -> dict[str, float]:
            return {"val_loss": float(np.square(fitting.predict(network, held)[0] - held).mean())}

        return fitting.Lesson(network, squared, PACE, len(inputs), batch_of, validate), held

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
