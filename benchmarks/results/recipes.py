"""Trains whole recipes on the public samples, and measures them on flows that no fitted step has seen."""

import time
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.results.markdown import Rows, mean_and_range, percent
from benchmarks.results.run import CIC_TEST, CIC_TRAIN, UNSW_ORDERED, UNSW_TEST, UNSW_TRAIN, Run
from ml.evaluation.metrics import evaluate
from ml.flows.readers import read_flows
from ml.models.archive import SUFFIX, load_model, save_model
from ml.models.manifest import TrainingReport
from ml.models.model import TrainedModel
from ml.models.train_options import TrainOptions
from ml.runtime.progress import Progress
from ml.training import fit_model, read_examples, test_model

PUBLISHED = ("hybrid", "sequence", "ensemble", "lenet-lstm")
RECIPES = ("fused", "trees", *PUBLISHED)
WITHHELD = ["DoS Slowhttptest", "Heartbleed", "Infiltration"]


class Case(NamedTuple):
    train: tuple[str, ...]
    test: str | None
    """Without a file, the split's own test part."""
    options: dict[str, Any]


CASES = {
    "cic": Case((CIC_TRAIN,), CIC_TEST, {}),
    "cic-strict": Case((CIC_TRAIN,), CIC_TEST, {"false_alarms": 0.005}),
    "cic-withheld": Case((CIC_TRAIN,), CIC_TEST, {"withhold": WITHHELD}),
    "cic-published": Case((CIC_TRAIN,), CIC_TEST, {"training": "published"}),
    "cic-core": Case((CIC_TRAIN,), None, {"features": "core"}),
    "unsw": Case((UNSW_TRAIN,), UNSW_TEST, {}),
    "ordered": Case(UNSW_ORDERED, None, {"split_by": "time"}),
    "ordered-alone": Case(UNSW_ORDERED, None, {"split_by": "time", "without": ["window"]}),
}


def trained(run: Run, case: str, recipe: str, seed: int) -> dict[str, Any]:
    """Train and keep a model, less the baseline and summaries that `flowglass train` adds. Returns its figures."""
    files, test, choices = CASES[case]
    options, progress, began = TrainOptions(recipe=recipe, seed=seed, **choices), Progress(), time.process_time()
    examples, split = read_examples(read_flows(run.paths(*files)), options, progress)
    model = fit_model(examples, split, files[0], options, progress)
    seconds = time.process_time() - began
    evaluation = evaluate(model, read_flows(run.paths(test)), test) if test else test_model(model, examples, split.test)
    nothing = {"selection": None, "baseline": None, "attention": [], "shap": [], "notes": []}
    report = TrainingReport(seconds=seconds, history=progress.history, evaluation=evaluation, **nothing)
    save_model(model, report, run.path(case, recipe, seed, suffix=SUFFIX))
    classes = [row for row in evaluation.multiclass.classes if row.support]
    return {
        **evaluation.binary.metrics,
        "named": evaluation.multiclass.metrics["accuracy"],
        "macro_f1": evaluation.multiclass.metrics["macro_f1"],
        "alerted": {row.name: (row.alerted, row.support) for row in classes},
        "cpu_seconds": seconds,
    }


def trained_model(run: Run, case: str, recipe: str, seed: int = 0) -> TrainedModel:
    run.step(trained, case, recipe, seed)
    return load_model(run.path(case, recipe, seed, suffix=SUFFIX))


def _seeds(run: Run, case: str, recipe: str, count: int) -> list[dict[str, Any]]:
    return [run.step(trained, case, recipe, seed) for seed in range(count)]


_HEADER = ["Attacks flagged", "Benign flagged", "Class named", "Macro F1"]


def _cells(runs: list[dict[str, Any]]) -> list[str]:
    return [
        *(mean_and_range((each[name] for each in runs), 2) for name in ("recall", "false_positive_rate")),
        percent(fmean(each["named"] for each in runs)),
        f"{fmean(each['macro_f1'] for each in runs):.3f}",
    ]


def cicids2017(run: Run) -> Rows:
    yield ["Recipe", *_HEADER]
    for recipe in RECIPES:
        yield [f"`{recipe}`", *_cells(_seeds(run, "cic", recipe, 5))]
    yield ["`fused`, at a budget of 0.005", *_cells(_seeds(run, "cic-strict", "fused", 5))]


def unsw_nb15(run: Run) -> Rows:
    yield ["Recipe", "Binary accuracy", *_HEADER]
    for recipe in RECIPES:
        runs = _seeds(run, "unsw", recipe, 3)
        yield [f"`{recipe}`", percent(fmean(each["accuracy"] for each in runs)), *_cells(runs)]


def three_withheld(run: Run) -> Rows:
    yield ["Recipe", "Withheld flows flagged, by seed", "Infiltration alone", "Benign flagged"]
    for recipe in ("fused", "trees", "hybrid"):
        runs = _seeds(run, "cic-withheld", recipe, 5)
        pooled = (fmean(*zip(*(each["alerted"][name] for name in WITHHELD), strict=True)) for each in runs)
        yield [
            f"`{recipe}`",
            ", ".join(map(percent, pooled)),
            mean_and_range((each["alerted"]["Infiltration"][0] for each in runs), 0),
            mean_and_range((each["false_positive_rate"] for each in runs), 2),
        ]


def window(run: Run) -> Rows:
    yield ["`sequence` reads", "Average precision, by seed", *_HEADER]
    for name, case in {"The flow alone": "ordered-alone", "The flow and its host's 19 earlier ones": "ordered"}.items():
        runs = _seeds(run, case, "sequence", 3)
        yield [name, ", ".join(f"{each['average_precision']:.3f}" for each in runs), *_cells(runs)]


def published_training(run: Run) -> Rows:
    yield ["Recipe", "Training", *_HEADER, "CPU time"]
    for recipe in PUBLISHED:
        for name, case in {"Published": "cic-published", "Default": "cic"}.items():
            runs = _seeds(run, case, recipe, 1)
            yield [f"`{recipe}`", name, *_cells(runs), f"{runs[0]['cpu_seconds']:.0f} s"]
