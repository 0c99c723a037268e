"""Training a Keras network and exporting it. Only `Detector.fit` imports this module, because it loads TensorFlow."""

import contextlib
import io
import logging
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ml.detectors.network import GRAPH, WEIGHTS, Network
from ml.errors import InputError
from ml.progress import Progress

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import tensorflow as tf

Kind = TypeVar("Kind", bound=Network)

BATCH = 512
# Small data is passed over several times an epoch, and large data in pieces, so that early stopping, progress and the
# time to train depend little on the number of flows.
FEWEST_STEPS = 16
MOST_STEPS = 128
PATIENCE = 10
MOST_VALIDATION_ROWS = 20_000


def begin(seed: int) -> None:
    """Call before building a network, to make its training repeatable."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()
    tf.get_logger().setLevel(logging.ERROR)


def optimizer() -> keras.optimizers.Optimizer:
    return keras.optimizers.AdamW(learning_rate=5e-4, weight_decay=1e-4)


def train(
    name: str,
    network: keras.Model,
    data: tuple[np.ndarray, Any],
    validate: Callable[[], dict[str, float]],
    *,
    epochs: int,
    seed: int,
    progress: Progress,
) -> None:
    """Fit a compiled network and leave it with the weights of its best epoch.

    `validate` returns the validation figures. The best epoch has the highest `val_f1`, or the lowest `val_loss` where
    there is none.
    """
    steps = min(max(math.ceil(len(data[0]) / BATCH), FEWEST_STEPS), MOST_STEPS)
    batches = _batches(len(data[0]), np.random.default_rng(seed))
    best, best_weights, waited = (-math.inf, -math.inf), None, 0
    for epoch in range(epochs):
        losses = []
        for step in range(steps):
            rows = next(batches)
            batch = keras.tree.map_structure(lambda array, rows=rows: array[rows], data)
            network.reset_metrics()
            losses.append(network.train_on_batch(*batch, return_dict=True)["loss"])
            progress.advance((epoch + step / steps) / epochs)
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
    network.set_weights(best_weights)


def predict(network: keras.Model, inputs: np.ndarray) -> list[np.ndarray]:
    batches = [
        keras.tree.flatten(network.predict_on_batch(inputs[start : start + BATCH]))
        for start in range(0, len(inputs), BATCH)
    ]
    return [np.concatenate(output) for output in zip(*batches, strict=True)]


def export(kind: type[Kind], network: keras.Model, sample: np.ndarray) -> Kind:
    """Convert a network to ONNX, and keep it only if it answers as Keras does."""
    expected = predict(network, sample[:BATCH])
    weights = io.BytesIO()
    np.savez(weights, *network.get_weights())
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        path = Path(folder, GRAPH)
        signature = [keras.InputSpec(shape=(None, sample.shape[1]), dtype="float32")]
        network.export(str(path), format="onnx", input_signature=signature, verbose=False)
        detector = kind({GRAPH: path.read_bytes(), WEIGHTS: weights.getvalue()})
    for ours, theirs in zip(detector.run(sample[:BATCH]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-2, atol=1e-2, err_msg="The ONNX export differs from Keras")
    return detector


def _batches(count: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Batches of one size, without end, from one shuffle of the rows after another."""
    size = min(count, BATCH)
    while True:
        order = random.permutation(count)
        yield from order[: count - count % size].reshape(-1, size)
