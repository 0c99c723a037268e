"""The base classes of trainable detectors, and out-of-fold scoring for those that cross-validate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from ml.preparation.encoding import hash_values
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask


@dataclass
class Detection:
    scores: np.ndarray
    """Shape (flows,). Larger is always more suspicious; the scale is the detector's own."""
    families: Callable[[np.ndarray], np.ndarray] | None = None
    """Class probabilities, shape (rows, classes), for the given rows: most flows never need a family."""


@dataclass
class Attention:
    title: str
    labels: list[str]
    weights: np.ndarray
    """Shape (flows, labels); each row sums to 1."""


class AlertPathway:
    """One score on which a flow can alert. All its state is in `files`, which go into the model file unchanged."""

    pathway: ClassVar[str]
    """The name that alerts carry."""
    scale: ClassVar[str]
    """What its scores measure."""
    reads_windows: ClassVar[bool] = False
    """If so, its inputs may also be windows, as `Windows.stacked` gives them."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files

    def attention(self, inputs: np.ndarray, names: Sequence[str]) -> list[Attention]:
        """The weights of the detector's attention layers, given its features' names."""
        return []

    def errors(self, inputs: np.ndarray) -> np.ndarray | None:
        """The squared reconstruction error of each input, if the detector is an autoencoder."""
        return None

    def left_out(self, task: "TrainingTask", budget: float) -> np.ndarray:
        """The scores of the benign flows that it learnt from `task`, each as if it had not, if it can compute them."""
        return np.empty(0)


class TrainableDetector(AlertPathway, ABC):
    """A pathway that reads flows."""

    effort: ClassVar[float]
    """Its training time relative to the others, for progress."""

    @classmethod
    @abstractmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self: ...

    @abstractmethod
    def detect(self, inputs: np.ndarray) -> Detection:
        """Score inputs of shape (flows, width). A flow's result does not depend on the others."""


class CrossValidated(TrainableDetector, ABC):
    """A detector whose thresholds can be set on the training flows too."""

    @abstractmethod
    def cross_scores(self, task: "TrainingTask", epochs: int, progress: Progress) -> np.ndarray:
        """The out-of-fold score of each flow of the training part."""


class Combiner(AlertPathway, ABC):
    """A pathway that reads the scores of the detectors before it."""

    @classmethod
    @abstractmethod
    def fit_to(cls, benign: Sequence[Detection]) -> Self:
        """Fit to those detectors' scores of the benign flows that set the thresholds."""

    @abstractmethod
    def combine(self, found: Sequence[Detection]) -> Detection: ...


def out_of_fold(
    task: "TrainingTask",
    count: int,
    progress: Progress,
    fit_and_score: "Callable[[TrainingTask, np.ndarray], np.ndarray]",
) -> np.ndarray:
    """Each training flow's out-of-fold score. `fit_and_score` fits on the other folds and scores this one's inputs."""
    # Duplicate flows go in the same fold, as they go in the same part of a split.
    duplicate_ids = np.unique(hash_values(task.train.values), return_inverse=True)[1]
    folds = np.random.default_rng(task.seed).permutation(duplicate_ids.max() + 1)[duplicate_ids] % count
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        rest = replace(task, train=task.train.take(np.flatnonzero(folds != fold)))
        scores[folds == fold] = fit_and_score(rest, task.train.inputs[folds == fold])
        progress.advance((fold + 1) / count)
    return scores
