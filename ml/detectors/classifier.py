"""Networks with two heads, the log-odds of attack and each class's probability, and the layers that they share."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.contract import Detection
from ml.detectors.onnx_network import GRAPH, OnnxDetector
from ml.detectors.rank_scaling import RankScaling
from ml.detectors.schedule import PublishedConfig, TrainingConfig
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.detectors.keras_training import TrainingSpec
    from ml.preparation.task import DataPart, TrainingTask


@dataclass
class NetworkDesign:
    """A Keras network and how to train it. Its first two outputs are the heads."""

    network: Any
    config: TrainingConfig | PublishedConfig
    losses: list[tuple[float, Any]]
    """A weight and a loss for each leading output. The first learns whether a flow is an attack, the rest its class."""
    scaling: RankScaling = field(default_factory=lambda: RankScaling({}))
    graphs: dict[str, Any] = field(default_factory=dict)
    """What to export by file name, if not just the network."""


class Classifier(OnnxDetector):
    scale = "log-odds of attack"

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self.scaling = RankScaling(files)

    @classmethod
    @abstractmethod
    def design(cls, task: "TrainingTask") -> NetworkDesign: ...

    @classmethod
    def feed(cls, task: "TrainingTask", part: "DataPart", scaling: RankScaling) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows of the training part, or of a validation sample, to the network's input."""
        return lambda rows: scaling(part.inputs[rows])

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        from ml.detectors import keras_training

        design, held_inputs = cls.trained(task, epochs, progress)
        exported = keras_training.export(cls, design.graphs or {GRAPH: design.network}, held_inputs)
        return cls(exported.files | design.scaling.files) if design.scaling.files else exported

    @classmethod
    def trained(cls, task: "TrainingTask", epochs: int, progress: Progress) -> tuple[NetworkDesign, np.ndarray]:
        """The design with its network trained, and the inputs that it was validated on."""
        from ml.detectors import keras_training

        keras_training.set_seed(task.seed)
        design = cls.design(task)
        training_spec, held_inputs = cls.training_spec(task, design)
        keras_training.train(cls.pathway, training_spec, epochs, task.seed, progress)
        return design, held_inputs

    @classmethod
    def training_spec(cls, task: "TrainingTask", design: NetworkDesign) -> tuple["TrainingSpec", np.ndarray]:
        """The training data and losses for the design's heads, and the inputs that they are validated on."""
        from ml.detectors import keras_training  # isort: skip
        from keras import Model
        from sklearn.metrics import f1_score

        heads = Model(design.network.input, design.network.outputs[: len(design.losses)])
        most_held = design.config.most_rows // 3 if isinstance(design.config, TrainingConfig) else math.inf
        held = task.validation.sample(int(min(keras_training.MAX_VALIDATION_ROWS, most_held)), task.seed)
        held_inputs = cls.feed(task, held, design.scaling)(np.arange(len(held.targets)))
        inputs = cls.feed(task, task.train, design.scaling)

        def answers(targets: np.ndarray) -> list[np.ndarray]:
            return [(targets > 0).astype(np.float32)[:, None], *[targets.astype(np.int32)] * (len(design.losses) - 1)]

        def batch_of(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            return inputs(rows), answers(task.train.targets[rows])

        def validate() -> dict[str, float]:
            odds, families, *_ = outputs = keras_training.predict(heads, held_inputs)
            parts = zip(design.losses, answers(held.targets), outputs, strict=True)
            loss = sum(weight * criterion(truth, output) for (weight, criterion), truth, output in parts)
            binary = f1_score(held.targets > 0, odds[:, 0] > 0, zero_division=0)
            named = f1_score(held.targets, families.argmax(axis=1), average="weighted", zero_division=0)
            return {"val_loss": float(loss + sum(heads.losses)), "val_f1": (binary + named) / 2}

        rows = len(task.train.targets)
        return keras_training.TrainingSpec(heads, design.losses, design.config, rows, batch_of, validate), held_inputs

    def outputs(self, inputs: np.ndarray) -> list[np.ndarray]:
        """The network's outputs for inputs that are not yet scaled."""
        return self.run(self.scaling(inputs))

    def detect(self, inputs: np.ndarray) -> Detection:
        odds, families, *_ = self.outputs(inputs)
        return Detection(odds[:, 0].astype(np.float64), families.__getitem__)


def scaling_for(task: "TrainingTask", rank_weight: float = 1.0) -> RankScaling:
    """Ranks, or the papers' own standard scores for published training."""
    return RankScaling({}) if task.published else RankScaling.among(task.train.inputs, rank_weight)


def cross_entropies() -> list[tuple[float, Any]]:
    """The usual losses of the two heads."""
    from keras import losses

    return [(1.0, losses.BinaryCrossentropy(from_logits=True)), (1.0, losses.SparseCategoricalCrossentropy())]


def one_per_feature(flow: Any, widths: list[int], dense: Callable[..., Any]) -> Any:
    """Inputs with each category's one-hot columns turned into one learned number."""
    from keras import ops

    pieces, at = [], 0
    for width, run in itertools.groupby(widths):
        count = len(list(run))
        for span in [count] if width == 1 else [width] * count:
            piece = flow[:, at : at + span]
            pieces.append(piece if width == 1 else dense(1)(piece))
            at += span
    return ops.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]


def softmax_weights(signal: Any, count: int, dense: Callable[..., Any]) -> Any:
    """Attention weights over `count` items, initially uniform."""
    from keras import ops

    return ops.softmax(dense(count, kernel_initializer="zeros")(signal))


def side_of(count: int) -> int:
    """The side of the smallest square that holds so many features."""
    return math.ceil(math.sqrt(count))


def as_square(signal: Any) -> Any:
    """Columns laid out row by row in the smallest square, shape (flows, side, side), with zeros after them."""
    from keras import layers, ops

    side = side_of(signal.shape[1])
    return layers.Reshape((side, side))(ops.pad(signal, [(0, 0), (0, side * side - signal.shape[1])]))
