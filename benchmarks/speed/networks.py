"""The published networks beside plain Keras: training to one validation score, and then scoring.

Every step has a process of its own, so that plain Keras runs with none of Flowglass's settings for TensorFlow.
"""

import io
import math
import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import heading, row, span

PUBLISHED = ("hybrid", "sequence", "ensemble", "lenet-lstm")
PLAIN = {
    "cnn-gru": (5e-4, 512, 60),
    "autoencoder": (5e-4, 512, 20),
    "sequence": (1e-3, 512, 60),
    "ensemble": (2e-3, 256, 60),
    "lenet-lstm": (2e-3, 256, 40),
}
"""Plain Keras's learning rate, batch and most epochs. The rate halves after 3 epochs without gain, and 10 end it."""
BATCHES = (512, 2_048, 8_192)
SCORED = 32_768

Curve = list[tuple[float, float]]
"""The seconds at the end of each epoch, and its validation F1, or minus its validation error."""


def networks(inputs: Inputs) -> None:
    from ml.models.recipes import RECIPES

    heading("Training", "Recipe", "Network", "Validation score", "Flowglass", "Keras", "Ratio")
    speeds = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for recipe in PUBLISHED:
            task, seconds = pool.submit(_prepare, inputs.sample("train"), recipe).result(), np.zeros(2)
            for name in (names := RECIPES[recipe].detectors):
                ours, files = pool.submit(_train, name, task).result()
                plain = pool.submit(_fit, name, task, max(score for _, score in ours)).result()
                both = min(max(score for _, score in curve) for curve in (ours, plain))
                taken = [next(at for at, score in curve if score >= both) for curve in (ours, plain)]
                seconds += taken
                cells = (f"{abs(both):.4g}", *map(span, taken), f"{taken[1] / taken[0]:.1f}")
                row(f"`{recipe}`", f"`{name}`", *cells)
                speeds.append((name, *pool.submit(_score, name, task, files, inputs.table(100_000)).result()))
            if len(names) > 1:
                ratio = seconds[1] / seconds[0]
                row(f"`{recipe}`", "both", "", *map(span, seconds), f"{ratio:.1f}")
    heading("Networks", "Network", "Flows a second", "Keras", "Its best batch", "Ratio", "Same decisions")
    for name, ours, plain, batch, same in speeds:
        row(f"`{name}`", f"{ours:,.0f}", f"{plain:,.0f}", f"{batch:,}", f"{ours / plain:.1f}", f"{same:.3%}")


def _prepare(flows: Path, recipe: str) -> bytes:
    """The recipe's selected and balanced rows, which both contenders learn from."""
    from ml.flows.readers import read_flows
    from ml.models.train_options import TrainOptions
    from ml.runtime.progress import Progress
    from ml.training import prepare_task, read_examples

    options = TrainOptions(recipe=recipe)
    return pickle.dumps(prepare_task(*read_examples(read_flows([flows]), options, Progress()), options, Progress())[0])


def _merit(figures: dict[str, float]) -> float:
    return figures.get("val_f1", -figures["val_loss"])


def _train(name: str, task: bytes) -> tuple[Curve, dict[str, bytes]]:
    from ml.detectors import (
        detector_class,
        keras_training,  # noqa: F401
    )
    from ml.models.train_options import TrainOptions
    from ml.runtime.progress import Progress

    class Timed(Progress):
        def epoch(self, learner: str, figures: dict[str, float]) -> None:
            curve.append((time.perf_counter() - began, _merit(figures)))

    curve, loaded, began = [], pickle.loads(task), time.perf_counter()
    return curve, detector_class(name).fit(loaded, TrainOptions().epochs, Timed()).files


def _plain_keras() -> Any:
    from ml.detectors import keras_training

    keras_training.keras.utils.set_random_seed(0)
    return keras_training.keras


def _training_spec(name: str, task: Any) -> Any:
    from ml.detectors import detector_class

    kind = detector_class(name)
    return (kind.training_spec(task) if name == "autoencoder" else kind.training_spec(task, kind.design(task)))[0]


def _fit(name: str, task: bytes, enough: float) -> Curve:
    keras, (rate, batch, epochs) = _plain_keras(), PLAIN[name]
    curve, loaded, began = [], pickle.loads(task), time.perf_counter()
    training_spec = _training_spec(name, loaded)

    def validate(_: int, logs: dict[str, float]) -> None:
        logs["merit"] = _merit(training_spec.validate())
        curve.append((time.perf_counter() - began, logs["merit"]))
        training_spec.network.stop_training = logs["merit"] >= enough

    weights, losses = map(list, zip(*training_spec.losses, strict=True))
    training_spec.network.compile(
        keras.optimizers.Adam(rate, weight_decay=training_spec.config.weight_decay), losses, weights
    )
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=validate),
        keras.callbacks.ReduceLROnPlateau("merit", 0.5, 3, mode="max", min_delta=0),
        keras.callbacks.EarlyStopping("merit", patience=10, mode="max"),
    ]
    training_spec.network.fit(
        *training_spec.batch_of(np.arange(training_spec.rows)), batch, epochs, verbose=0, callbacks=callbacks
    )
    return curve


def _score(name: str, task: bytes, files: dict[str, bytes], table: Path) -> tuple[float, float, int, float]:
    """Flows a second, ours and Keras's, its best batch, and the share of flows with the same alert and family."""
    import pyarrow as pa

    from ml.detectors import detector_class
    from ml.detectors.classifier import Classifier
    from ml.detectors.onnx_network import GRAPH, WEIGHTS
    from ml.flows.model_inputs import model_inputs
    from ml.flows.readers import read_flows
    from ml.preparation.encoding import to_inputs, to_values

    keras, loaded = _plain_keras(), pickle.loads(task)
    flows = model_inputs(pa.concat_tables(read_flows([table]))[:SCORED], [each.column for each in loaded.features])
    inputs, detector = to_inputs(loaded.features, to_values(loaded.features, flows)), detector_class(name)(files)
    if isinstance(detector, Classifier):
        design = detector.design(loaded)
        network, scaling = design.graphs.get(GRAPH, design.network), detector.scaling
    else:
        network, scaling = _training_spec(name, loaded).network, np.asarray
    network.set_weights(list(np.load(io.BytesIO(files[WEIGHTS])).values()))
    heads = keras.Model(network.input, network.outputs[:2])

    # The first round traces each batch size.
    seconds = dict.fromkeys([None, *BATCHES], math.inf)
    for _ in range(4):
        for batch in seconds:
            began = time.perf_counter()
            if batch:
                outputs = keras.tree.flatten(heads.predict(scaling(inputs), batch, verbose=0))
            else:
                found = detector.detect(inputs)
            seconds[batch] = min(seconds[batch], time.perf_counter() - began)

    benign = loaded.validation.inputs[loaded.validation.targets == 0]
    threshold = np.quantile(detector.detect(benign).scores, 0.99)
    scores = outputs[0][:, 0] if found.families else np.log(np.square(outputs[0] - inputs).mean(axis=1))
    same = (scores > threshold) == (found.scores > threshold)
    if found.families:
        same &= outputs[1].argmax(axis=1) == found.families(np.arange(len(inputs))).argmax(axis=1)
    best = min(BATCHES, key=seconds.__getitem__)
    return SCORED / seconds[None], SCORED / seconds[best], best, float(same.mean())
