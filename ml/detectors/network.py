"""Detectors that ONNX Runtime runs, once TensorFlow or LightGBM has trained them."""

from functools import partial

import numpy as np
import onnxruntime

from ml.cores import side_by_side
from ml.detectors.contract import Detector

GRAPH = "network.onnx"
WEIGHTS = "keras-weights.npz"
# Keeps a batch's activations in the processor's cache.
BATCH = 512


class Network(Detector):
    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        # These layers are too small to split: a core does better with a batch of its own.
        settings.intra_op_num_threads = 1
        self._sessions = {
            name: onnxruntime.InferenceSession(graph, settings, providers=["CPUExecutionProvider"])
            for name, graph in files.items()
            if name.endswith(".onnx")
        }

    def run(self, inputs: np.ndarray, graph: str = GRAPH) -> list[np.ndarray]:
        """The network's outputs, in the order that Keras gave them."""
        session = self._sessions[graph]
        name = session.get_inputs()[0].name
        starts = range(0, len(inputs), BATCH)
        batches = side_by_side(partial(session.run, None, {name: inputs[at : at + BATCH]}) for at in starts)
        return [np.concatenate(output) for output in zip(*batches, strict=True)]
