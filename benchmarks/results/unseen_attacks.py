"""Each attack class withheld in turn, for `fused`, its parts and `trees`.

The figures are those of `flowglass study unseen` and `study ablation`, but a split's detectors are fitted only once.
"""

from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import Mock, patch

import numpy as np

from benchmarks.results.markdown import Rows, mean_and_range, percent
from benchmarks.results.run import CIC_CORRECTED, CIC_TRAIN, Run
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
    "`fused`": {},
    "Without the network": {"without": ["dense"]},
    "Without `agreement`": {"without": ["agreement"]},
    "Without `novelty` and `agreement`": {"without": ["novelty", "agreement"]},
    "Without cross-validation": {"without": ["cross-validation"]},
    "`trees`": {"recipe": "trees"},
}


@cache
def _examples(path: Path) -> Examples:
    return read_labelled(read_flows([path]), "native", Progress())


def withheld(run: Run, file: str, name: str, seed: int) -> dict[str, dict[str, float]]:
    """The shares of benign flows, known attacks and withheld attacks that each variant flags in the test part."""
    examples, options = _examples(run.data / file), TrainOptions(withhold=[name], seed=seed)
    split = split_examples(examples, options)
    task, fitted = make_task(examples, split, options.seed), dict[str, AlertPathway]()
    for key in options.plan.detectors:
        if issubclass(kind := detector_class(key), CrossValidated):
            fitted[key] = detector = kind.fit(task, options.epochs, Progress())
            scores = detector.cross_scores(task, options.epochs, Progress())
            patch.object(detector, "cross_scores", Mock(return_value=scores)).start()
    inputs, targets = (
        to_inputs(task.features, to_values(task.features, examples.inputs.take(split.test))),
        examples.targets,
    )
    unseen = np.isin(np.array(examples.classes)[targets[split.test]], options.withhold)
    groups = {"benign": targets[split.test] == 0, "known": (targets[split.test] > 0) & ~unseen, "withheld": unseen}
    found = {}
    for variant, changes in VARIANTS.items():
        varied = TrainOptions(withhold=[name], seed=seed, **changes)
        detectors = [fitted[name] for name in varied.plan.detectors if name in fitted]
        budgeted = allocate_budget(detectors, task, varied, Progress())
        raw = np.column_stack([each.scores for each in detect_all(budgeted.pathways, inputs, None)])
        alerts = (raw > budgeted.calibration.thresholds).any(axis=1)
        found[variant] = {name: round(alerts[rows].mean(), 5) for name, rows in groups.items() if rows.any()}
    return found


def each_withheld(run: Run, file: str, seed: int = 0) -> dict[str, dict[str, dict[str, float]]]:
    """The figures by withheld class, in the order of their names."""
    return {name: run.step(withheld, file, name, seed) for name in _examples(run.data / file).classes[1:]}


def _means(runs: list[dict[str, dict[str, float]]], variant: str, group: str) -> float:
    return fmean(each[variant][group] for each in runs)


def published_rows(run: Run) -> Rows:
    runs = list(each_withheld(run, CIC_TRAIN).values())
    yield ["Variant", "Withheld flagged, mean of 14", "Design classes", "Other classes", "Known attacks", "Benign"]
    for variant in VARIANTS:
        # Every other class served to design `fused`.
        yield [
            variant,
            *(percent(_means(some, variant, "withheld")) for some in (runs, runs[::2], runs[1::2])),
            *(percent(_means(runs, variant, group), 2) for group in ("known", "benign")),
        ]


def corrected_rows(run: Run) -> Rows:
    seeds, variants = [each_withheld(run, CIC_CORRECTED, seed) for seed in range(3)], ("`fused`", "`trees`")
    yield ["Withheld class", *variants]
    for name in seeds[0]:
        yield [name, *(mean_and_range(runs[name][variant]["withheld"] for runs in seeds) for variant in variants)]
    for title, group in {"**Mean**": "withheld", "Known attacks": "known", "Benign flagged": "benign"}.items():
        means = ([_means([*runs.values()], variant, group) for runs in seeds] for variant in variants)
        yield [title, *map(mean_and_range, means)]
