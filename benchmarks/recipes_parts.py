"""What each part of `fused` adds, beside `trees`, within the training files. Prints a JSON line for each split.

python -m benchmarks.recipes_parts DATA each    # each CICIDS2017 attack class withheld in turn, then the means
python -m benchmarks.recipes_parts DATA unsw    # UNSW-NB15 with three seeds, then the means

The figures are those of `flowglass study unseen` and `study ablation`, but a split's detectors are fitted only once.
"""

import argparse
import json
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd

from benchmarks.recipes import CASES
from ml.detectors import detector_class
from ml.detectors.contract import AlertPathway, CrossValidated
from ml.flows.readers import read_flows
from ml.models.false_alarm_budget import allocate_budget
from ml.models.model import detect_all
from ml.models.train_options import TrainOptions
from ml.preparation.encoding import to_inputs, to_values
from ml.preparation.examples import Examples, read_labelled
from ml.preparation.splits import split_examples
from ml.preparation.task import make_task
from ml.runtime.progress import Progress

VARIANTS: dict[str, dict[str, Any]] = {
    "fused": {},
    "without dense": {"without": ["dense"]},
    "without novelty": {"without": ["novelty", "agreement"]},
    "without agreement": {"without": ["agreement"]},
    "without cross-validation": {"without": ["cross-validation"]},
    "trees": {"recipe": "trees"},
}


def variants_on(examples: Examples, **chosen: Any) -> dict[str, dict[str, float]]:
    """The shares of benign flows, known attacks and withheld attacks that each variant flags in the test part."""
    options = TrainOptions(**chosen)
    split = split_examples(examples, options)
    task, fitted = make_task(examples, split, options.seed), dict[str, AlertPathway]()
    for name in options.plan.detectors:
        if issubclass(kind := detector_class(name), CrossValidated):
            fitted[name] = detector = kind.fit(task, options.epochs, Progress())
            scores = detector.cross_scores(task, options.epochs, Progress())
            patch.object(detector, "cross_scores", Mock(return_value=scores)).start()
    inputs, targets = (
        to_inputs(task.features, to_values(task.features, examples.inputs.take(split.test))),
        examples.targets,
    )
    withheld = np.isin(np.array(examples.classes)[targets[split.test]], options.withhold)
    groups = {"benign": targets[split.test] == 0, "known": (targets[split.test] > 0) & ~withheld, "withheld": withheld}
    found = {}
    for variant, changes in VARIANTS.items():
        varied = TrainOptions(**chosen, **changes)
        detectors = [fitted[name] for name in varied.plan.detectors if name in fitted]
        budgeted = allocate_budget(detectors, task, varied, Progress())
        raw = np.column_stack([each.scores for each in detect_all(budgeted.pathways, inputs, None)])
        alerts = (raw > budgeted.calibration.thresholds).any(axis=1)
        found[variant] = {name: round(alerts[rows].mean(), 5) for name, rows in groups.items() if rows.any()}
    print(json.dumps({**chosen, **found}), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds cicids2017/ and unsw-nb15/.")
    parser.add_argument("case", choices=["each", "unsw"])
    arguments = parser.parse_args()
    files = CASES["cic" if arguments.case == "each" else "unsw"][0]
    examples = read_labelled(read_flows([arguments.data / file for file in files]), "native", Progress())
    if arguments.case == "each":
        found = [variants_on(examples, withhold=[name]) for name in examples.classes[1:]]
        # Every other class, in the order of their names, served to design `fused`.
        groups = {"all classes": found, "design classes": found[::2], "other classes": found[1::2]}
    else:
        groups = {"all seeds": [variants_on(examples, seed=seed) for seed in range(3)]}
    for name, runs in groups.items():
        means = sum(map(pd.DataFrame, runs), pd.DataFrame(runs[0]) * 0) / len(runs)
        print(json.dumps({"mean of": name, **means.round(5).to_dict()}))


if __name__ == "__main__":
    main()
