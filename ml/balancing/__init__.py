"""Balancers, by name, loaded on first use.

Each is a function `(classes, counts, seed, progress)`. It takes the inputs of every rare class, one array each, and
returns as many new inputs for each as `counts` asks.
"""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import DataPart, TrainingTask


@dataclass(frozen=True)
class Balancer:
    generate: str
    undersamples: bool = False
    """Whether it also undersamples the largest classes."""


BALANCERS = {
    "smote": Balancer("ml.balancing.smote:generate"),
    "wgan-gp": Balancer("ml.balancing.wgan_gp:generate"),
    "igan": Balancer("ml.balancing.igan:generate", undersamples=True),
}


def balance(name: str, task: "TrainingTask", progress: Progress, *, undersample: bool = True) -> "TrainingTask":
    """The task with generated rows of its rare classes after the real training rows. Validation is untouched."""
    import numpy as np

    from ml.balancing.generated_rows import undersampled

    made = generate(name, task, progress)
    if not len(made.targets):
        return task
    real = task.train
    rows = undersampled(real.targets, task.seed) if undersample and BALANCERS[name].undersamples else slice(None)
    values, targets = np.concatenate([real.values[rows], made.values]), np.r_[real.targets[rows], made.targets]
    return replace(task, train=replace(made, values=values, targets=targets))


def generate(name: str, task: "TrainingTask", progress: Progress) -> "DataPart":
    """Only the generated rows, as values that a real flow of their class could have."""
    import numpy as np

    from ml.balancing.generated_rows import rare_classes, valid_values
    from ml.preparation.task import DataPart

    rare = rare_classes(task.train.targets)
    if not rare:
        progress.log("No class is rare enough to need generated flows.")
        return DataPart(task.features, task.train.values[:0], task.train.targets[:0])
    real = [task.train.values[task.train.targets == target] for target in rare]
    inputs = [DataPart(task.features, values, np.zeros(len(values))).inputs for values in real]
    made = resolve_name(BALANCERS[name].generate)(inputs, list(rare.values()), task.seed, progress)
    values = np.concatenate([valid_values(task.features, *pair) for pair in zip(made, real, strict=True)])
    progress.log(f"Generated {len(values):,} training flows for {', '.join(task.classes[target] for target in rare)}.")
    return DataPart(task.features, values, np.repeat(list(rare), list(rare.values())))
