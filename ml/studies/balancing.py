"""The balancers side by side: recall of the rare classes, and how generated flows lie among real ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ml.balancing.generated_rows import rare_classes
from ml.errors import InputError
from ml.models.train_options import NONE
from ml.studies import trials as shared
from ml.studies.embedding import POINTS_PER_GROUP, tsne, tsne_chart
from ml.studies.result import Axis, CellFormat, Chart, Estimate, ResultTable, Series, StudyFindings, bars, table
from ml.studies.runner import StudyContext
from ml.studies.statistics import exact_share, mean_and_std, paired_t_test

PLOTTED_CLASSES = 5


def run(context: StudyContext) -> StudyFindings:
    options = context.options
    if not options.balancers:
        raise InputError("Choose at least one balancer to compare.")
    examples = context.read(context.data)
    splits = context.splits(examples)
    targets = examples.targets[splits[0].train]
    counts = np.bincount(targets)
    rare = {examples.classes[target]: int(counts[target]) for target in sorted(rare_classes(targets), key=counts.item)}
    if not rare:
        raise InputError("No class has under a tenth of the largest one's flows, so no balancer would add any.")
    picture = partial(_tsne_series, list(rare)[:PLOTTED_CLASSES])
    variants = {NONE: shared.Variant(options.train_options(balancer=NONE))}
    variants |= {
        name: shared.Variant(options.train_options(balancer=name), picture=picture) for name in options.balancers
    }
    trials = shared.run_trials(context, examples, splits, variants)
    note = (
        f"The rarest classes of the first fold, at most {POINTS_PER_GROUP} flows of each kind. Crosses are generated."
    )
    return StudyFindings(
        protocol=[
            f"The {options.recipe} recipe is trained with each balancer and with none. Generated flows only ever "
            "train. A class is rare if it has under a tenth of the largest one's training flows, and at least two.",
            *shared.fold_protocol(context, examples, splits),
        ],
        items=[
            _summary(trials, list(rare)),
            *_by_class(trials, rare),
            *(
                chart
                for name, runs in trials.items()
                for chart in tsne_chart(f"Real and generated flows: {name}", note, runs[0].picture)
            ),
            shared.scores_table(trials, "Balancer"),
            *shared.differences(trials, "Balancer", dict.fromkeys(options.balancers, NONE)),
            shared.costs_table(trials, "Balancer"),
            shared.folds_table(trials, "Balancer"),
        ],
    )


def _summary(trials: shared.Trials, rare: list[str]) -> ResultTable:
    recalls = {
        name: [
            mean_and_std(run.named[kind][0] / run.named[kind][1] for kind in rare if kind in run.named).value
            for run in runs
        ]
        for name, runs in trials.items()
    }
    return table(
        "Rare-class recall",
        [("Balancer", "text"), ("Mean recall", "share"), ("Against none", "points"), ("p", "p")],
        (
            [name, mean_and_std(folds), *(paired_t_test(folds, recalls[NONE]) if name != NONE else (None, None))]
            for name, folds in recalls.items()
        ),
        "The mean over rare classes, ± its standard deviation over folds. The difference from having no balancer is "
        "in percentage points, with a paired t-test.",
    )


def _by_class(trials: shared.Trials, rare: dict[str, int]) -> list[ResultTable | Chart]:
    recalls: dict[str, Sequence[Estimate]] = {
        name: [exact_share(*shared.pooled(runs, kind)) for kind in rare] for name, runs in trials.items()
    }
    columns: list[tuple[str, CellFormat]] = [(name, "share") for name in trials]
    note = "The share of test flows given the class's name over all folds, with its exact 95% interval."
    rows = (
        [kind, count, shared.pooled(trials[NONE], kind)[1], *(recall[at] for recall in recalls.values())]
        for at, (kind, count) in enumerate(rare.items())
    )
    title = "Recall of each rare class"
    return [
        table(
            title,
            [("Class", "text"), ("Training flows, first fold", "count"), ("Test flows", "count"), *columns],
            rows,
            note,
        ),
        bars(title, Axis(title="Recall", format="share"), rare, {**recalls}, note),
    ]


def _tsne_series(names: list[str], fitted: shared.FittedVariant) -> list[Series]:
    task, groups = fitted.task, []
    for name in names:
        part = task.train.take(np.flatnonzero(task.train.targets == task.classes.index(name)))
        real = fitted.model.was_trained_on(part.values)
        groups.append((Series(name=name, x=[], shade=name), part.inputs[real]))
        groups.append((Series(name=f"{name}, generated", x=[], shade=name, crosses=True), part.inputs[~real]))
    return tsne(groups, task.seed)
