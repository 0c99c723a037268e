"""An autoencoder with skip connections, trained on all known classes. A high reconstruction error means novelty."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.contract import Detection
from ml.detectors.onnx_network import GRAPH, OnnxDetector
from ml.detectors.schedule import PublishedConfig, TrainingConfig
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.detectors.keras_training import TrainingSpec
    from ml.preparation.task import TrainingTask

WIDTHS = (1024, 512, 256)
CODE = 16
# With more training, or with hard-example sampling, it learns to reconstruct novel flows too.
TRAINING = TrainingConfig(1e-3, epochs=6, weight_decay=1e-4, hard_share=0)
# The paper gives no patience or decay for it, so these are its classifier's.
PUBLISHED = PublishedConfig(5e-4, batch=512, monitor="val_loss", patience=10, weight_decay=1e-4)


class Autoencoder(OnnxDetector):
    pathway = "autoencoder"
    scale = "log of the reconstruction error"
    effort = 4.0

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        from ml.detectors import keras_training
        from ml.detectors.quantization import quantize

        keras_training.set_seed(task.seed)
        training_spec, held = cls.training_spec(task)
        keras_training.train(cls.pathway, training_spec, epochs, task.seed, progress)
        files = keras_training.export(cls, {GRAPH: training_spec.network}, held).files
        # Most of the signal takes the outer skip connection in full precision, so quantization hardly changes the
        # error.
        return cls(files | {GRAPH: quantize(files[GRAPH])})

    @staticmethod
    def training_spec(task: "TrainingTask") -> tuple["TrainingSpec", np.ndarray]:
        """A new network with its training data, and the inputs that it is validated on."""
        from ml.detectors import keras_training  # isort: skip
        from keras import losses

        inputs, held = task.train.inputs, task.validation.sample(keras_training.MAX_VALIDATION_ROWS, task.seed).inputs
        network, squared = _build(inputs.shape[1]), [(1.0, losses.MeanSquaredError())]

        def batch_of(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            return inputs[rows], [inputs[rows]]

        def validate() -> dict[str, float]:
            return {"val_loss": float(np.square(keras_training.predict(network, held)[0] - held).mean())}

        config = PUBLISHED if task.published else TRAINING
        return keras_training.TrainingSpec(network, squared, config, len(inputs), batch_of, validate), held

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
