"""Convolutions, a BiLSTM and self-attention over a window of flows, labelled by its last.

Absent flows are masked after every layer, so a window that holds one flow gives exactly what the same layers give on a
sequence of one step. That shorter network is exported too, and does a twelfth of the arithmetic.
"""

from collections import abc
from typing import TYPE_CHECKING, Any

import numpy as np

from ml.detectors import WINDOW
from ml.detectors.classifier import Classifier, NetworkDesign, cross_entropies, scaling_for
from ml.detectors.contract import Attention
from ml.detectors.onnx_network import GRAPH
from ml.detectors.rank_scaling import RankScaling
from ml.detectors.schedule import PublishedConfig, TrainingConfig
from ml.preparation.windows import LENGTH

if TYPE_CHECKING:
    from ml.preparation.task import DataPart, TrainingTask

WINDOW_GRAPH = "window.onnx"
FILTERS = (128, 128, 256, 256)
POOL = 4
LSTM_UNITS = 128
HEADS = 4
DENSE_UNITS = (256, 128)
DROPOUT = 0.35
BYPASS_UNITS = (256, 256)
WINDOW_DROPOUT = 0.5
# This share of training windows is cut short, as the first windows of any host or file are.
SHORTENED = 0.2
# Tuned training adds noise of this deviation to the earlier flows. Without it the network memorizes windows.
WINDOW_NOISE = 1.0
TRAINING = TrainingConfig(3e-3, epochs=13, correction=0.3)
WINDOW_TRAINING = TrainingConfig(3e-3, epochs=6, batch=128, most_rows=12_288, correction=0.3)
# The paper gives no batch size or patience.
PUBLISHED = PublishedConfig(1e-3, batch=256, monitor="val_loss", patience=10)


class Sequence(Classifier):
    pathway = "sequence"
    effort = 15.0
    reads_windows = True

    @classmethod
    def design(cls, task: "TrainingTask") -> NetworkDesign:
        network, scaling = _networks(task), scaling_for(task)
        if not _windowed(task):
            return NetworkDesign(network(1), PUBLISHED if task.published else TRAINING, cross_entropies(), scaling)
        graphs = {WINDOW_GRAPH: network(LENGTH), GRAPH: network(1)}
        config = PUBLISHED if task.published else WINDOW_TRAINING
        return NetworkDesign(graphs[WINDOW_GRAPH], config, cross_entropies(), scaling, graphs)

    @classmethod
    def feed(
        cls, task: "TrainingTask", part: "DataPart", scaling: RankScaling
    ) -> abc.Callable[[np.ndarray], np.ndarray]:
        if not _windowed(task):
            return super().feed(task, part, scaling)
        random = np.random.default_rng(task.seed)

        def windows(rows: np.ndarray) -> np.ndarray:
            assert part.windows
            stack = scaling(part.windows.take(rows).stacked(part.inputs[rows]))
            if part is task.train:
                if not task.published:
                    stack[:, :-1] += WINDOW_NOISE * random.standard_normal(stack[:, :-1].shape, np.float32)
                # Half of the shortened windows keep the flow alone.
                cuts = random.integers(2 * LENGTH, size=len(rows)).clip(max=LENGTH - 1)
                stack[np.arange(LENGTH) < (cuts * (random.random(len(rows)) < SHORTENED))[:, None]] = np.nan
            return with_presence_mask(stack)

        return windows

    def run(self, inputs: np.ndarray, graph: str = GRAPH) -> list[np.ndarray]:
        if inputs.ndim == 2 or graph != GRAPH:
            return super().run(inputs, graph)
        outputs = super().run(np.ascontiguousarray(inputs[:, -1]))
        if len(followers := np.flatnonzero(~np.isnan(inputs[:, -2, 0]))):
            for output, windowed in zip(
                outputs, super().run(with_presence_mask(inputs[followers]), WINDOW_GRAPH), strict=True
            ):
                output[followers] = windowed
        return outputs

    def attention(self, inputs: np.ndarray, names: abc.Sequence[str]) -> list[Attention]:
        steps = [f"{back - POOL + 1} to {back} flows before" for back in range(LENGTH - 1, POOL, -POOL)]
        labels = [*steps, f"This flow and the {POOL - 1} before"] if WINDOW_GRAPH in self.files else ["This flow alone"]
        return [Attention("Flows in the window", labels, each[:, -len(labels) :]) for each in self.outputs(inputs)[2:]]


def _windowed(task: "TrainingTask") -> bool:
    return task.train.windows is not None and WINDOW not in task.without


def with_presence_mask(stack: np.ndarray) -> np.ndarray:
    """Windows as the network takes them: zeros for an absent flow, and a last column that is 1 for a present one."""
    present = ~np.isnan(stack[:, :, :1])
    return np.concatenate([np.where(present, stack, 0), present], axis=2, dtype=np.float32)


def _self_attention(width: int) -> abc.Callable[[Any, Any], tuple[Any, Any]]:
    """A function that gives the attended steps, and the weights with shape (flows, steps, attended steps, heads).

    On so few steps, Keras's own layer takes ten times as long as the rest of the network.
    """
    from keras import layers, ops

    *projections, merge = (layers.Dense(width) for _ in range(4))
    size = width // HEADS

    def attend(signal: Any, present: Any) -> tuple[Any, Any]:
        steps, flat = signal.shape[1], ops.reshape(signal, (-1, width))
        if steps == 1:
            # A lone step has all the attention, whatever its query and key.
            return merge(projections[-1](flat))[:, None], ops.ones_like(signal[:, :, None, :HEADS])
        queries, keys, values = (ops.reshape(project(flat), (-1, steps, HEADS, size)) for project in projections)
        similarity = ops.sum(queries[:, :, None] * keys[:, None], axis=4) / size**0.5
        weights = ops.softmax(similarity if present is None else similarity + (present[:, None] - 1) * 1e9, axis=2)
        mixed = ops.sum(weights[..., None] * values[:, None], axis=2)
        return ops.reshape(merge(ops.reshape(mixed, (-1, width))), (-1, steps, width)), weights

    return attend


def _networks(task: "TrainingTask") -> abc.Callable[[int], Any]:
    """A function that builds the network for windows of a given length. All that it builds share their weights."""
    from keras import Input, Model, layers, ops

    class Convolution(layers.Conv1D):
        def call(self, signal: Any) -> Any:
            if signal.shape[1] > 1:
                return super().call(signal)
            # On one step, the kernel's outer taps meet only padding.
            return ops.matmul(signal[:, 0], self.kernel[1])[:, None]

    class Recurrence(layers.Layer):
        """An LSTM each way, whose state is zero at absent steps."""

        def build(self, signal_shape: tuple[int, ...]) -> None:
            self.cells = [layers.LSTMCell(LSTM_UNITS), layers.LSTMCell(LSTM_UNITS)]
            for cell in self.cells:
                cell.build((None, signal_shape[-1]))

        def call(self, signal: Any, present: Any = None) -> Any:
            ways = []
            for cell, way in zip(self.cells, (1, -1), strict=True):
                state, outputs = [ops.zeros_like(signal[:, 0, :LSTM_UNITS])] * 2, []
                for step in range(signal.shape[1])[::way]:
                    _, state = cell(signal[:, step], state)
                    state = state if present is None else [half * present[:, step] for half in state]
                    outputs.append(state[0])
                ways.append(ops.stack(outputs[::way], axis=1))
            return ops.concatenate(ways, axis=2)

    def normalization() -> Any:
        return layers.BatchNormalization(momentum=0.9)

    width = sum(feature.width for feature in task.features)
    if "cnn" in task.without:
        convolutions = [(layers.Dense(FILTERS[-1], use_bias=False), normalization())]
    else:
        convolutions = [(Convolution(size, 3, padding="same", use_bias=False), normalization()) for size in FILTERS]
    lstm = Recurrence()
    attend = _self_attention(2 * LSTM_UNITS)
    dense = [(layers.Dense(units, use_bias=False), normalization()) for units in DENSE_UNITS]
    # The mean over steps dilutes the flow that is being judged, so tuned training adds a path around the window.
    bypass = [(layers.Dense(units, use_bias=False), normalization()) for units in BYPASS_UNITS]
    heads = [layers.Dense(1), layers.Dense(len(task.classes), "softmax")]

    def network(length: int) -> Any:
        """After its heads comes the attention that each pooled step gets, averaged over heads and over steps."""
        given = Input((width,) if length == 1 else (length, width + 1))
        signal, present = (given[:, None], None) if length == 1 else (given[:, :, :-1], given[:, :, -1:])

        def mean(steps: Any) -> Any:
            return steps[:, 0] if present is None else ops.sum(steps * present, axis=1) / ops.sum(present, axis=1)

        for convolve, normalize in convolutions:
            signal = ops.relu(normalize(convolve(signal)))
            signal = signal if present is None else signal * present
        if present is not None:
            signal, present = layers.MaxPooling1D(POOL)(signal), layers.MaxPooling1D(POOL)(present)
        if "lstm" not in task.without:
            signal = lstm(signal, present)
        attention = []
        if "attention" not in task.without:
            attended, scores = attend(signal, present)
            signal += attended
            received = mean(ops.mean(scores, axis=3))
            attention.append(ops.pad(received, [(0, 0), (LENGTH // POOL - received.shape[1], 0)]))
        summary = mean(signal)
        if _windowed(task) and not task.published:
            own = given if length == 1 else given[:, -1, :-1]
            for connect, normalize in bypass:
                own = ops.relu(normalize(connect(own)))
            summary = ops.concatenate([layers.Dropout(WINDOW_DROPOUT)(summary), own], axis=1)
        for connect, normalize in dense:
            summary = layers.Dropout(DROPOUT)(ops.relu(normalize(connect(summary))))
        return Model(given, [*(head(summary) for head in heads), *attention])

    return network
