"""Detectors that ONNX Runtime runs, once TensorFlow or LightGBM has trained them."""

import numpy as np
import onnxruntime
import psutil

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
        # Left to itself, it counts every core of the machine and pins its threads, whatever the process is allowed.
        settings.intra_op_num_threads = len(psutil.Process().cpu_affinity())
        # Spinning threads would take the processor from the reader and from the model's other networks.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._sessions = {
            name: onnxruntime.InferenceSession(graph, settings, providers=["CPUExecutionProvider"])
            for name, graph in files.items()
            if name.endswith(".onnx")
        }

    def run(self, inputs: np.ndarray, graph: str = GRAPH) -> list[np.ndarray]:
        """The network's outputs, in the order that Keras gave them."""
        session = self._sessions[graph]
        name = session.get_inputs()[0].name
        batches = [session.run(None, {name: inputs[start : start + BATCH]}) for start in range(0, len(inputs), BATCH)]
        return [np.concatenate(output) for output in zip(*batches, strict=True)]
