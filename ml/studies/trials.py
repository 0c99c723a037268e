"""Fitting several variants on the same folds, and the tables that every such study shares."""

import gc
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
from pydantic import BaseModel

from ml.models.calibration import small_sample_warnings
from ml.models.model import TrainedModel
from ml.models.train_options import TrainOptions
from ml.preparation.examples import Examples
from ml.preparation.splits import Split
from ml.preparation.task import TrainingTask
from ml.runtime.progress import Progress
from ml.selection import FeatureSelection
from ml.studies.model_comparison import METRIC_COLUMNS, METRICS_NOTE, headline, scoring_speed
from ml.studies.result import Axis, CellFormat, Chart, Estimate, ResultTable, Series, bars, table
from ml.studies.runner import StudyContext
from ml.studies.statistics import mean_and_std, paired_t_test
from ml.training import assess_examples, fit_model, prepare_task, test_model

ARG_MAX = "Arg-max accuracy"
COLUMNS: list[tuple[str, CellFormat]] = [*METRIC_COLUMNS, (ARG_MAX, "share")]
TESTED = ("Accuracy", ARG_MAX, "Macro F1", "Attacks flagged")
WHISKERS = "Whiskers show one standard deviation over folds."


@dataclass
class FittedVariant:
    model: TrainedModel
    task: TrainingTask
    selection: FeatureSelection | None = None


Fitter = Callable[[Examples, Split, TrainOptions, Progress], FittedVariant]


class Trial(BaseModel):
    """One variant on one fold."""

    figures: dict[str, float | None]
    named: dict[str, tuple[int, int]]
    """For each class, how many test flows were classified correctly, and how many it had."""
    seconds: float
    memory: int
    flows_per_second: float
    selection: FeatureSelection | None
    picture: list[Series] = []


Trials = dict[str, list[Trial]]


def fit_recipe(examples: Examples, split: Split, options: TrainOptions, progress: Progress) -> FittedVariant:
    task, selection = prepare_task(examples, split, options, progress.span(0.25))
    return FittedVariant(
        fit_model(examples, split, "the study's flows", options, progress.span(1.0), task=task), task, selection
    )


@dataclass
class Variant:
    options: TrainOptions
    fit: Fitter = fit_recipe
    picture: Callable[[FittedVariant], list[Series]] | None = None
    """Drawn on the first fold."""


def run_trials(context: StudyContext, examples: Examples, splits: list[Split], variants: dict[str, Variant]) -> Trials:
    works = {
        f"Fold {fold + 1} of {len(splits)}: {name}": partial(_trial, examples, split, variant, fold)
        for fold, split in enumerate(splits)
        for name, variant in variants.items()
    }
    trials = context.steps(Trial, works)
    return {name: trials[place :: len(variants)] for place, name in enumerate(variants)}


def _trial(examples: Examples, split: Split, variant: Variant, fold: int, progress: Progress) -> Trial:
    options = variant.options.model_copy(update={"seed": (variant.options.seed + fold) % 2**31})
    with _added_memory() as memory:
        began = time.monotonic()
        fitted = variant.fit(examples, split, options, progress)
        seconds = time.monotonic() - began
    evaluation = test_model(fitted.model, examples, split.test)
    view = evaluation.multiclass
    return Trial(
        figures=headline(evaluation) | {ARG_MAX: _arg_max_accuracy(fitted.model, examples, split.test)},
        named={row.name: (view.confusion[at][at], row.support) for at, row in enumerate(view.classes) if row.support},
        seconds=seconds,
        memory=max(memory),
        flows_per_second=scoring_speed(fitted.model),
        selection=fitted.selection,
        picture=variant.picture(fitted) if variant.picture and fold == 0 else [],
    )


def _arg_max_accuracy(model: TrainedModel, examples: Examples, rows: np.ndarray) -> float | None:
    """Accuracy of the likeliest class, as the papers count it. It has no noise from thresholds set on few flows."""
    chances = assess_examples(model, examples, rows).probabilities
    named = np.array([examples.classes.index(name) for name in model.manifest.classes])[chances.argmax(axis=1)]
    return float((named == examples.targets[rows]).mean()) if chances.any() else None


@contextmanager
def _added_memory() -> Iterator[list[int]]:
    """Samples of how far the process has grown since the block began, in bytes."""
    gc.collect()
    pa.system_memory_pool().release_unused()
    process, done, samples = psutil.Process(), threading.Event(), [0]
    before = process.memory_info().rss

    def watch() -> None:
        while not done.wait(0.05):
            samples.append(process.memory_info().rss - before)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def fold_protocol(context: StudyContext, examples: Examples, splits: Sequence[Split]) -> list[str]:
    options, first = context.options, splits[0]
    if len(splits) == 1:
        design = f"One split by {options.split_by}, with seed {options.seed}."
    elif options.split_by == "time":
        design = f"One split by time, fitted with {len(splits)} seeds from {options.seed} up."
    else:
        design = f"{len(splits)} stratified folds, each fitted with its own seed from {options.seed} up."
    used = len(first.train) + len(first.validation) + len(first.test)
    sampled = f", of which {used:,} are used" * (used < len(examples.targets))
    withheld = [f"Withheld from every fitted step: {', '.join(options.withhold)}."] if options.withhold else []
    return [
        f"{context.data.name} has {len(examples.targets):,} labelled flows in {len(examples.classes)} classes"
        f"{sampled}. {design}",
        f"{len(first.train):,} flows train, {len(first.validation):,} validate and {len(first.test):,} test"
        f"{' in the first fold' * (len(splits) > 1)}. Flows with equal inputs are never in different parts.",
        "Scaling, selection, balancing and models are fitted on training flows. Thresholds come from benign validation "
        "flows, and from cross-validated training flows too in a recipe that has them, for a false-alarm budget of "
        f"{options.false_alarms * 100:g}%. Results are from test flows.",
        *threshold_warnings(context, examples, first),
        *withheld,
    ]


def threshold_warnings(context: StudyContext, examples: Examples, split: Split) -> list[str]:
    warnings = small_sample_warnings(int((examples.targets[split.validation] == 0).sum()), context.options.false_alarms)
    exempt = " That count leaves out any cross-validated training flows." * context.options.customized.cross_validated
    return [caution + exempt for caution in warnings]


def metric_of(trials: Sequence[Trial], title: str) -> list[float | None]:
    return [trial.figures[title] for trial in trials]


def scores_table(trials: Trials, heading: str) -> ResultTable:
    return table(
        "Scores",
        [(heading, "text"), *COLUMNS],
        ([name, *(mean_and_std(metric_of(runs, title)) for title, _ in COLUMNS)] for name, runs in trials.items()),
        f"Mean ± standard deviation over folds. {METRICS_NOTE} {ARG_MAX} takes the likeliest class, with no "
        "threshold, as the papers do.",
    )


def differences(trials: Trials, heading: str, pairs: dict[str, str]) -> list[ResultTable | Chart]:
    """Each variant against the one that `pairs` gives it."""
    if not pairs:
        return []
    tests = {
        name: [paired_t_test(metric_of(trials[name], title), metric_of(trials[other], title)) for title in TESTED]
        for name, other in pairs.items()
    }
    columns: list[tuple[str, CellFormat]] = [(heading, "text"), ("Against", "text")]
    for title in TESTED:
        columns += [(title, "points"), (f"{title}: p", "p")]
    rows = ([name, pairs[name], *(cell for test in row for cell in test)] for name, row in tests.items())
    changes: dict[str, Sequence[Estimate]] = {
        title: [row[at][0] for row in tests.values()] for at, title in enumerate(TESTED)
    }
    return [
        table(
            "Paired differences",
            columns,
            rows,
            "In percentage points, fold by fold, with a two-sided paired t-test. Folds share training flows and "
            "nothing corrects for the number of tests, so the p-values are optimistic.",
        ),
        bars("Paired differences", Axis(title="Percentage points", format="points"), tests, {**changes}, WHISKERS),
    ]


def costs_table(trials: Trials, heading: str) -> ResultTable:
    return table(
        "Costs",
        [
            (heading, "text"),
            ("Training time", "seconds"),
            ("Added memory", "bytes"),
            ("Flows scored a second", "count"),
        ],
        (
            [name, *np.median([(run.seconds, run.memory, run.flows_per_second) for run in runs], axis=0)]
            for name, runs in trials.items()
        ),
        "Medians over folds. Memory is how far the process grew in fitting; the first network also loads TensorFlow.",
    )


def folds_table(trials: Trials, heading: str) -> ResultTable:
    return table(
        "Every fold",
        [(heading, "text"), ("Fold", "count"), *COLUMNS],
        ([name, fold, *run.figures.values()] for name, runs in trials.items() for fold, run in enumerate(runs, 1)),
    )


def pooled(runs: Sequence[Trial], name: str) -> tuple[int, int]:
    """How many test flows of a class were classified correctly over all folds, and how many it had."""
    counts = [run.named.get(name, (0, 0)) for run in runs]
    return sum(hits for hits, _ in counts), sum(flows for _, flows in counts)


def recall_table(trials: Trials, classes: Sequence[str]) -> ResultTable:
    rows = []
    for name in classes:
        counts = [pooled(runs, name) for runs in trials.values()]
        if flows := counts[0][1]:
            rows.append([name, flows, *(hits / flows for hits, _ in counts)])
    columns: list[tuple[str, CellFormat]] = [(name, "share") for name in trials]
    note = "The share of each class's test flows that were given its name, over all folds."
    return table("Recall by class", [("Class", "text"), ("Test flows", "count"), *columns], rows, note)
