"""The selectors side by side: how they converge, what they keep, and what a model then scores."""

import numpy as np

from ml.errors import InputError
from ml.flows.table import plain_name
from ml.models.train_options import NONE
from ml.preparation.encoding import fit_features
from ml.selection import FeatureSelection
from ml.selection.collinearity import HIGH
from ml.selection.fitness import EVALUATIONS, POPULATION, max_kept
from ml.studies import trials as shared
from ml.studies.result import Axis, CellFormat, Chart, ResultTable, Series, StudyFindings, table
from ml.studies.runner import StudyContext
from ml.studies.statistics import mean_and_std

EVERY = "every feature"


def run(context: StudyContext) -> StudyFindings:
    options = context.options
    if not options.selectors:
        raise InputError("Choose at least one selector to compare.")
    examples = context.read(context.data)
    splits = context.splits(examples)
    candidates = len(fit_features(examples.inputs.take(splits[0].train)))
    keep = max_kept(candidates, options.keep)
    variants = {EVERY: shared.Variant(options.train_options(selector=NONE))}
    variants |= {name: shared.Variant(options.train_options(selector=name, keep=keep)) for name in options.selectors}
    trials = shared.run_trials(context, examples, splits, variants)
    chosen = {name: [run.selection for run in trials[name] if run.selection] for name in options.selectors}
    return StudyFindings(
        protocol=[
            f"Each selector may keep {keep} of the {candidates} features that vary, and the {options.recipe} recipe "
            f"is then trained on those. The searches share one fitness and {EVALUATIONS:,} evaluations of it.",
            *shared.fold_protocol(context, examples, splits),
        ],
        items=[
            _searches(chosen),
            shared.scores_table(trials, "Selector"),
            *shared.differences(trials, "Selector", dict.fromkeys(chosen, EVERY)),
            *_convergence(chosen),
            _features(chosen),
            shared.folds_table(trials, "Selector"),
        ],
    )


def _searches(chosen: dict[str, list[FeatureSelection]]) -> ResultTable:
    return table(
        "Selections",
        [
            ("Selector", "text"),
            ("Features kept", "number"),
            ("Best fitness", "number"),
            ("Time", "seconds"),
            ("Median VIF", "number"),
            (f"Features with VIF over {HIGH}", "number"),
        ],
        (
            [
                name,
                mean_and_std(len(each.kept) for each in folds),
                mean_and_std(each.convergence[-1] for each in folds if each.convergence),
                np.median([each.seconds for each in folds]),
                mean_and_std(float(np.median(list(each.vif.values()))) for each in folds if each.vif),
                mean_and_std(sum(factor > HIGH for factor in each.vif.values()) for each in folds),
            ]
            for name, folds in chosen.items()
        ),
        "Mean ± standard deviation over folds; the time is the median. Fitness is the share of all features' "
        "information that the kept ones carry, less a small price for each; the forest has none. A variance inflation "
        f"factor (VIF) over {HIGH} means that the other kept features nearly determine a feature.",
    )


def _convergence(chosen: dict[str, list[FeatureSelection]]) -> list[Chart]:
    curves = {name: np.mean([each.convergence for each in folds], axis=0) for name, folds in chosen.items()}
    spent = list(range(POPULATION, EVALUATIONS + 1, POPULATION))
    series = [Series(name=name, x=[*spent], y=curve.tolist()) for name, curve in curves.items() if len(curve)]
    x, y = Axis(title="Evaluations", format="count"), Axis(title="Best fitness so far")
    note = "The mean over folds."
    return [Chart(kind="lines", title="Convergence", note=note, x=x, y=y, series=series)] if series else []


def _features(chosen: dict[str, list[FeatureSelection]]) -> ResultTable:
    everything = [each for folds in chosen.values() for each in folds]
    rows = [
        [
            plain_name(column),
            *(sum(column in each.kept for each in folds) for folds in chosen.values()),
            np.median(factors)
            if (factors := [each.vif[column] for each in everything if column in each.vif])
            else None,
        ]
        for column in dict.fromkeys(column for each in everything for column in each.kept)
    ]
    columns: list[tuple[str, CellFormat]] = [(name, "count") for name in chosen]
    return table(
        "Features kept",
        [("Feature", "text"), *columns, ("Median VIF", "number")],
        sorted(rows, key=lambda row: -sum(row[1:-1])),  # type: ignore[arg-type]
        "In how many folds each selector kept the feature. A category has no VIF.",
    )
