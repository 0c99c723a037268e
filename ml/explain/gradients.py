"""GradientSHAP over a whole window: a weight for each feature of each of its flows.

It needs the network's gradients, and so TensorFlow. Only training, a job and the command import this module.
"""

from ml.detectors import keras_training  # isort: skip

import io
from typing import Any

import numpy as np
import shap

from ml.detectors.classifier import Classifier
from ml.detectors.onnx_network import WEIGHTS
from ml.detectors.sequence import with_presence_mask
from ml.explain.shapley import seeded
from ml.models.model import TrainedModel
from ml.preparation.encoding import per_feature, to_inputs
from ml.preparation.task import DataPart, TrainingTask
from ml.preparation.windows import ABSENT, HOST_END, LENGTH, FlowWindows, windows_within

BACKGROUND_WINDOWS = 40
SAMPLES = 400


def keras_network(model: TrainedModel, pathway: int) -> Any:
    """The Keras network that a classifier scores with, rebuilt with its stored weights."""
    detector, manifest = model.detectors[pathway], model.manifest
    assert isinstance(detector, Classifier)
    count = len(model.benign)
    windows = windows_within(manifest.features, model.benign, np.zeros(count, HOST_END)) if model.windowed else None
    part = DataPart(manifest.features, model.benign, np.zeros(count, dtype=int), windows)
    keras_training.set_seed(0)
    # Only tuned training adds layers to a paper's network, and it always ranks the inputs too.
    without, published = frozenset(manifest.options["without"]), not detector.scaling.ranked
    design = detector.design(TrainingTask(manifest.classes, part, part, 0, without, published))
    network = next(iter(design.graphs.values()), design.network)
    with np.load(io.BytesIO(detector.files[WEIGHTS]), allow_pickle=False) as weights:
        network.set_weights(list(weights.values()))
    return network


class WindowGradients:
    """Explains a windowed pathway against windows of benign flows that are as long as the explained one."""

    def __init__(self, model: TrainedModel, pathway: int) -> None:
        detector = model.detectors[pathway]
        assert isinstance(detector, Classifier)
        self._features, self._scaling = model.manifest.features, detector.scaling
        network = keras_network(model, pathway)
        self._network = keras_training.keras.Model([network.input], network.outputs[0])
        drawn = np.random.default_rng(0).integers(len(model.benign), size=(BACKGROUND_WINDOWS, LENGTH))
        self._benign = self._scaling(to_inputs(self._features, model.benign))[drawn]
        # The explainer keeps a reference to this array, so it can be refilled for each window without tracing again.
        self._background = np.zeros((BACKGROUND_WINDOWS, LENGTH, self._benign.shape[2] + 1), np.float32)
        self._explainer = shap.GradientExplainer(self._network, self._background, batch_size=100)

    def base(self) -> float:
        """The mean score of the background of the last window explained."""
        return float(np.mean(self._network([self._background])))

    def weights(
        self, values: np.ndarray, windows: FlowWindows | None, samples: int = SAMPLES, seed: int = 0
    ) -> np.ndarray:
        """Shape (LENGTH, features), for one flow, which comes last. They sum to about its score less the `base`."""
        inputs = to_inputs(self._features, values)
        alone = FlowWindows(self._features, values, np.full((1, LENGTH - 1), ABSENT))
        stack = self._scaling((windows or alone).stacked(inputs))
        self._background[:] = with_presence_mask(np.where(np.isnan(stack), np.nan, self._benign))
        with seeded(seed):
            found = self._explainer.shap_values(with_presence_mask(stack), nsamples=samples, rseed=seed)
        return per_feature(self._features, found[0, :, :-1, 0])
