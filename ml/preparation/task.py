"""What selectors and detectors are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ml.preparation.encoding import Feature, fit_features, to_inputs, to_values
from ml.preparation.examples import Examples
from ml.preparation.splits import Split, stratified_sample


@dataclass
class Part:
    features: list[Feature]
    values: np.ndarray
    targets: np.ndarray
    """Indexes into the task's classes; 0 is benign."""

    @cached_property
    def inputs(self) -> np.ndarray:
        return to_inputs(self.features, self.values)

    def sample(self, size: int, seed: int) -> "Part":
        rows = stratified_sample(self.targets, size, np.random.default_rng(seed))
        return self if len(rows) == len(self.targets) else Part(self.features, self.values[rows], self.targets[rows])


@dataclass
class Task:
    """The training and validation parts. It holds no test row, so nothing fitted on it can leak one."""

    classes: list[str]
    train: Part
    validation: Part
    seed: int

    @property
    def features(self) -> list[Feature]:
        return self.train.features

    def keeping(self, columns: Sequence[str]) -> "Task":
        """The same task on some of its features, in the order given."""
        positions = {feature.column: index for index, feature in enumerate(self.features)}
        kept = [positions[column] for column in columns]
        features = [self.features[index] for index in kept]
        train, validation = (
            Part(features, part.values[:, kept], part.targets) for part in (self.train, self.validation)
        )
        return replace(self, train=train, validation=validation)


def make_task(examples: Examples, split: Split, seed: int) -> Task:
    learnt = np.union1d([0], examples.targets[split.train])
    features = fit_features(examples.inputs.take(split.train))

    def part(rows: np.ndarray) -> Part:
        rows = rows[np.isin(examples.targets[rows], learnt)]
        values = to_values(features, examples.inputs.take(rows))
        return Part(features, values, np.searchsorted(learnt, examples.targets[rows]))

    return Task([examples.classes[target] for target in learnt], part(split.train), part(split.validation), seed)
