"""Training a Keras network and exporting it. Only `Detector.fit` imports this module, because it loads TensorFlow."""

import contextlib
import io
import logging
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ml.detectors.network import WEIGHTS, Network
from ml.errors import InputError
from ml.progress import Progress


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """TensorFlow's libraries write to stderr as they load, before any log level applies."""
    sys.stderr.flush()
    with Path(os.devnull).open("w") as sink, os.fdopen(os.dup(2), "w") as saved:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with _silenced():
    import keras
    import tensorflow as tf

# TensorFlow sums gradients into whichever input is free first, so with operations side by side the rounding can depend
# on timing. Each operation still uses every core. A notebook that has already run TensorFlow keeps its own setting.
with contextlib.suppress(RuntimeError):
    tf.config.threading.set_inter_op_parallelism_threads(1)

Kind = TypeVar("Kind", bound=Network)

BATCH = 512
FEWEST_STEPS = 16
PATIENCE = 10
# The learning rate halves after every so many epochs without a better one.
PLATEAU = 3
MOST_VALIDATION_ROWS = 20_000


@dataclass
class Schedule:
    """How a network passes over its rows.

    Small data is passed over several times an epoch, and large data in pieces, so that early stopping, progress and
    the time to train depend little on the number of flows.
    """

    rows: int
    epochs: int
    seed: int
    batch: int = BATCH
    most_rows: int = 65_536

    @property
    def steps(self) -> int:
        return max(math.ceil(min(self.rows, self.most_rows) / self.batch), FEWEST_STEPS)

    def batches(self) -> Iterator[np.ndarray]:
        """Batches of one size, without end, from one shuffle of the rows after another."""
        random, size = np.random.default_rng(self.seed), min(self.rows, self.batch)
        while True:
            yield from random.permutation(self.rows)[: self.rows - self.rows % size].reshape(-1, size)


def begin(seed: int) -> None:
    """Call before building a network, to make its training repeatable."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()
    tf.get_logger().setLevel(logging.ERROR)
    # Attention may have just one thing to attend to.
    warnings.filterwarnings("ignore", "You are using a softmax over axis")


def optimizer() -> keras.optimizers.Optimizer:
    return keras.optimizers.AdamW(learning_rate=5e-4, weight_decay=1e-4)


def train(
    name: str,
    network: keras.Model,
    batch_of: Callable[[np.ndarray], tuple[np.ndarray, Any]],
    validate: Callable[[], dict[str, float]],
    schedule: Schedule,
    progress: Progress,
) -> None:
    """Fit a compiled network and leave it with the weights of its best epoch.

    `batch_of` gives the inputs and answers of some rows, and `validate` the validation figures. The best epoch has the
    highest `val_f1`, or the lowest `val_loss` where there is none.
    """
    batches, steps = schedule.batches(), schedule.steps
    # With its variables made beforehand, the step is traced once and not twice.
    network.optimizer.build(network.trainable_variables)

    @tf.function(autograph=False)
    def learn(inputs: tf.Tensor, answers: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = network.compute_loss(inputs, answers, network(inputs, training=True))
        network.optimizer.apply(tape.gradient(loss, network.trainable_variables), network.trainable_variables)
        return loss

    best, best_weights, waited = (-math.inf, -math.inf), None, 0
    for epoch in range(schedule.epochs):
        losses = []
        for step in range(steps):
            losses.append(float(learn(*batch_of(next(batches)))))
            progress.advance((epoch + step / steps) / schedule.epochs)
        figures = {"loss": float(np.mean(losses)), **validate()}
        if not all(map(math.isfinite, figures.values())):
            raise InputError(f"The {name}'s loss stopped being a number; train again with another seed.")
        progress.epoch(name, figures)
        merit = (figures.get("val_f1", 0.0), -figures["val_loss"])
        if merit > best:
            best, best_weights, waited = merit, network.get_weights(), 0
        else:
            waited += 1
        if waited == PATIENCE:
            progress.log(f"The {name} stopped after {epoch + 1} epochs; its best was epoch {epoch + 1 - PATIENCE}.")
            break
        if waited and waited % PLATEAU == 0:
            network.optimizer.learning_rate = float(network.optimizer.learning_rate) / 2
    network.set_weights(best_weights)


def predict(network: keras.Model, inputs: np.ndarray) -> list[np.ndarray]:
    batches = [
        keras.tree.flatten(network.predict_on_batch(inputs[start : start + BATCH]))
        for start in range(0, len(inputs), BATCH)
    ]
    return [np.concatenate(output) for output in zip(*batches, strict=True)]


def export(kind: type[Kind], graphs: dict[str, keras.Model], sample: np.ndarray) -> Kind:
    """Convert networks to ONNX, by file name, provided that the first then answers `sample` as Keras does."""
    (first, network), *_ = graphs.items()
    expected = keras.tree.flatten(network(sample[:BATCH]))
    weights = io.BytesIO()
    np.savez(weights, *network.get_weights())
    detector = kind({WEIGHTS: weights.getvalue(), **{name: _onnx(graph) for name, graph in graphs.items()}})
    for ours, theirs in zip(detector.run(sample[:BATCH], first), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-2, atol=1e-2, err_msg="The ONNX export differs from Keras")
    return detector


def _onnx(network: keras.Model) -> bytes:
    # Keras exports only a network that has been called.
    network(np.ones((1, *network.input.shape[1:]), np.float32))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        path = Path(folder, "network.onnx")
        signature = [keras.InputSpec(shape=network.input.shape, dtype="float32")]
        network.export(str(path), format="onnx", input_signature=signature, verbose=False)
        return path.read_bytes()
