"""What selectors, balancers and detectors are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ml.preparation.encoding import EncodedFeature, fit_features, to_inputs, to_values
from ml.preparation.examples import Examples
from ml.preparation.splits import Split, stratified_sample
from ml.preparation.support import bursts
from ml.preparation.windows import FlowWindows, windows_within


@dataclass
class DataPart:
    features: list[EncodedFeature]
    values: np.ndarray
    targets: np.ndarray
    """Indexes into the task's classes; 0 is benign."""
    windows: FlowWindows | None = None
    """Only for a detector that reads them. Balancers get them flattened: see `ml.preparation.window_balancing`."""

    @cached_property
    def inputs(self) -> np.ndarray:
        return to_inputs(self.features, self.values)

    def take(self, rows: np.ndarray) -> "DataPart":
        return DataPart(self.features, self.values[rows], self.targets[rows], self.windows and self.windows.take(rows))

    def sample(self, size: int, seed: int) -> "DataPart":
        rows = stratified_sample(self.targets, size, np.random.default_rng(seed))
        return self if len(rows) == len(self.targets) else self.take(rows)

    def keeping(self, kept: list[int]) -> "DataPart":
        features = [self.features[index] for index in kept]
        windows = self.windows and FlowWindows(features, self.windows.pool[:, kept], self.windows.earlier)
        return DataPart(features, self.values[:, kept], self.targets, windows)


@dataclass
class TrainingTask:
    """The training and validation parts. It holds no test row, so nothing fitted on it can leak one."""

    classes: list[str]
    train: DataPart
    validation: DataPart
    seed: int
    without: frozenset[str] = frozenset()
    """The parts that detectors are to be built without."""
    published: bool = False
    """Whether networks are to be trained with their papers' settings."""
    outliers: int = 0
    """How many conversations were left out as unsupported."""
    bursts: np.ndarray | None = None
    """The burst of each training flow, if only normal traffic is learnt and the flows have addresses."""

    @property
    def features(self) -> list[EncodedFeature]:
        return self.train.features

    def keeping(self, columns: Sequence[str]) -> "TrainingTask":
        """The same task on some of its features, in the order given."""
        positions = {feature.column: index for index, feature in enumerate(self.features)}
        kept = [positions[column] for column in columns]
        return replace(self, train=self.train.keeping(kept), validation=self.validation.keeping(kept))


def make_task(examples: Examples, split: Split, seed: int, *, windowed: bool = False) -> TrainingTask:
    learnt = np.union1d([0], examples.targets[split.train])
    features = fit_features(examples.inputs.take(split.train), keep_constant=len(examples.classes) == 1)

    def part(rows: np.ndarray) -> DataPart:
        rows = rows[np.isin(examples.targets[rows], learnt)]
        values = to_values(features, examples.inputs.take(rows))
        windows = windows_within(features, values, examples.places[rows]) if windowed else None
        return DataPart(features, values, np.searchsorted(learnt, examples.targets[rows]), windows)

    classes = [examples.classes[target] for target in learnt]
    task = TrainingTask(classes, part(split.train), part(split.validation), seed, outliers=len(examples.outliers))
    seen = examples.host_observations
    return task if seen is None else replace(task, bursts=bursts(seen[split.train]))
