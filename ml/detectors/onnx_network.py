"""Detectors that ONNX Runtime runs, once TensorFlow or LightGBM has trained them."""

from functools import partial
from itertools import chain
from typing import ClassVar

import numpy as np
import onnxruntime

from ml.detectors.contract import TrainableDetector
from ml.runtime.threads import MAX_THREADS, run_in_threads

GRAPH = "network.onnx"
WEIGHTS = "keras-weights.npz"
FLOWS = "flows"
"""The name of a graph's first dimension."""


class OnnxDetector(TrainableDetector):
    batch: ClassVar[int] = 256
    """How many flows go through at once. Their activations should fit in the processor's cache."""

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._sessions = {name: self._session(graph) for name, graph in files.items() if name.endswith(".onnx")}

    def run(self, inputs: np.ndarray, graph: str = GRAPH) -> list[np.ndarray]:
        """The network's outputs, in the order that Keras gave them."""
        session = self._sessions[graph]
        given = session.get_inputs()[0]

        def run_from(start: int) -> list[np.ndarray]:
            flows = inputs[start : start + self.batch]
            if len(flows) < self.batch == given.shape[0]:
                flows = np.resize(flows, (self.batch, *flows.shape[1:]))
            return session.run(None, {given.name: flows})

        def run_all(starts: np.ndarray) -> list[list[np.ndarray]]:
            return list(map(run_from, starts))

        # A batch takes about a millisecond, too little to hand to a thread by itself.
        starts = range(0, len(inputs), self.batch)
        shares = np.array_split(starts, min(len(starts), 2 * MAX_THREADS) or 1)
        batches = chain.from_iterable(run_in_threads(partial(run_all, share) for share in shares))
        return [np.concatenate(output)[: len(inputs)] for output in zip(*batches, strict=True)]

    def _session(self, graph: bytes) -> onnxruntime.InferenceSession:
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        # These layers are too small to split among threads, so each thread takes its own batch.
        settings.intra_op_num_threads = 1
        # With fixed shapes, ONNX Runtime fuses more operators, and precomputes those on a recurrent layer's zero state.
        settings.add_free_dimension_override_by_name(FLOWS, self.batch)
        return onnxruntime.InferenceSession(graph, settings, providers=["CPUExecutionProvider"])
