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

from ml.detectors.onnx_network import FLOWS, WEIGHTS, OnnxDetector
from ml.detectors.schedule import PublishedConfig, Schedule, TrainingConfig, schedule_for
from ml.errors import InputError
from ml.runtime.progress import Progress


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
# TensorFlow would otherwise take all of a GPU's memory, and leave none for a job beside this one.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
with _silenced():
    import keras
    import onnx
    import tensorflow as tf

NetworkType = TypeVar("NetworkType", bound=OnnxDetector)

BATCH = 512
OPSET = 15
MAX_VALIDATION_ROWS = 20_000
ROWS_PER_CALL = 4096
"""About this many rows, in several batches, are learnt in one call to TensorFlow."""


@dataclass
class TrainingSpec:
    """A network with its losses, training data and validation."""

    network: keras.Model
    losses: list[tuple[float, keras.losses.Loss]]
    """A weight and a loss for each output."""
    config: TrainingConfig | PublishedConfig
    rows: int
    batch_of: Callable[[np.ndarray], tuple[np.ndarray, list[np.ndarray]]]
    """Gives the inputs of some training rows, and their targets for each output."""
    validate: Callable[[], dict[str, float]]
    """Gives `val_loss`, and `val_f1` for a classifier."""


def set_seed(seed: int) -> None:
    """Call before building a network, to make its training repeatable."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()
    # Both break determinism. The first merges additions (see `gradients`). The second can drop the dependency that
    # makes a weight be read before it is updated.
    tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False, "dependency_optimization": False})
    tf.get_logger().setLevel(logging.ERROR)
    # An attention layer may have only one step.
    warnings.filterwarnings("ignore", "You are using a softmax over axis")


def gradients(loss: tf.Tensor, variables: list[Any]) -> list[tf.Tensor]:
    """Deterministic gradients, for use inside a `tf.function`.

    A gradient tape adds terms in whichever order they are ready, so its rounding depends on timing.
    """
    tensors = [each.value if isinstance(each, keras.Variable) else each for each in variables]
    return tf.gradients(loss, tensors, aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE)


def train(name: str, training_spec: TrainingSpec, epochs: int, seed: int, progress: Progress) -> None:
    """Fit a network for at most `epochs`, and leave it with the weights of its best epoch."""
    network, schedule = training_spec.network, schedule_for(training_spec.config, training_spec.rows, epochs, seed)
    learn = _learner(training_spec, schedule)
    if gpus := tf.config.get_visible_devices("GPU"):
        progress.log(f"The {name} trains on {gpus[0].name.removeprefix('/physical_device:')}.")
    calls = np.array_split(np.arange(schedule.steps), math.ceil(schedule.steps * schedule.batch / ROWS_PER_CALL))
    best: tuple[float, ...] = ()
    for epoch in range(schedule.epochs):
        rows, weights = schedule.draw()
        for steps in calls:
            rates = np.array([schedule.rate(epoch * schedule.steps + step) for step in steps], np.float32)
            schedule.losses[rows[steps]] = learn(rows[steps], weights[steps], rates)
            progress.advance((epoch + steps[-1] / schedule.steps) / schedule.epochs)
        figures = {"loss": float(np.nanmean(schedule.losses) + sum(network.losses)), **training_spec.validate()}
        if not all(map(math.isfinite, figures.values())):
            raise InputError(f"The {name}'s loss stopped being a number; train again with another seed.")
        progress.epoch(name, figures)
        if (quality := schedule.quality(epoch, figures)) > best:
            best, best_epoch, best_weights = quality, epoch, network.get_weights()
        elif epoch - best_epoch >= schedule.patience:
            progress.log(f"The {name} stopped early, and keeps epoch {best_epoch + 1}.")
            break
    network.set_weights(best_weights)


def _learner(training_spec: TrainingSpec, schedule: Schedule) -> Callable[..., np.ndarray]:
    """A function that takes a step for each of some batches of rows, and gives each row's loss."""
    network, (kind, settings) = training_spec.network, schedule.optimizer
    optimizer = getattr(keras.optimizers, kind)(**settings)
    # With its variables made beforehand, the step is traced once and not twice.
    optimizer.build(network.trainable_variables)

    def step(batch: tuple[tf.Tensor, list[tf.Tensor], tf.Tensor, tf.Tensor]) -> tf.Tensor:
        inputs, answers, weights, rate = batch
        optimizer.learning_rate.assign(rate)
        parts = zip(training_spec.losses, answers, keras.tree.flatten(network(inputs, training=True)), strict=True)
        each = sum(weight * loss.call(answer, output) for (weight, loss), answer, output in parts)
        total = tf.reduce_mean(each * weights) + sum(network.losses)
        optimizer.apply(gradients(total, network.trainable_variables), network.trainable_variables)
        return each

    @tf.function(autograph=False)
    def steps(*batches: Any) -> tf.Tensor:
        return tf.map_fn(step, batches, fn_output_signature=tf.float32, parallel_iterations=1)

    traced = None

    def learn(rows: np.ndarray, weights: np.ndarray, rates: np.ndarray) -> np.ndarray:
        nonlocal traced
        flat = training_spec.batch_of(rows.ravel())
        data = tf.nest.map_structure(lambda each: each.reshape(*rows.shape, *each.shape[1:]), flat)
        batches = tf.nest.map_structure(tf.constant, (*data, weights, rates))
        # One trace serves any number of batches.
        traced = traced or steps.get_concrete_function(
            *tf.nest.map_structure(lambda each: tf.TensorSpec((None, *each.shape[1:]), each.dtype), batches)
        )
        return traced(*batches).numpy()

    return learn


def predict(network: keras.Model, inputs: np.ndarray) -> list[np.ndarray]:
    batches = [
        keras.tree.flatten(network.predict_on_batch(inputs[start : start + BATCH]))
        for start in range(0, len(inputs), BATCH)
    ]
    return [np.concatenate(output) for output in zip(*batches, strict=True)]


def export(kind: type[NetworkType], graphs: dict[str, keras.Model], sample: np.ndarray) -> NetworkType:
    """Convert networks to ONNX, by file name, and check that the first gives the same outputs on `sample` as Keras."""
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
        network.export(str(path), format="onnx", input_signature=signature, verbose=False, opset_version=OPSET)
        model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = FLOWS
    return model.SerializeToString()
