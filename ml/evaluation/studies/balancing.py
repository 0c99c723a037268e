"""The balancers side by side: recall of the rare classes, and how generated flows lie among real ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ml.balancing.quotas import rare_classes
from ml.errors import InputError
from ml.evaluation.studies import trials as shared
from ml.evaluation.studies.bench import Bench
from ml.evaluation.studies.embedding import POINTS_PER_GROUP, tsne, tsne_chart
from ml.evaluation.studies.result import Axis, Chart, Estimate, Findings, Format, Series, Table, bars, table
from ml.evaluation.studies.statistics import exact_share, paired, spread
from ml.options import NONE

PICTURED_CLASSES = 5


def run(bench: Bench) -> Findings:
    options = bench.options
    if not options.balancers:
        raise InputError("Choose at least one balancer to compare.")
    examples = bench.read(bench.data)
    splits = bench.splits(examples)
    targets = examples.targets[splits[0].train]
    counts = np.bincount(targets)
    rare = {examples.classes[target]: int(counts[target]) for target in sorted(rare_classes(targets), key=counts.item)}
    if not rare:
        raise InputError("No class has under a tenth of the largest one's flows, so no balancer would add any.")
    picture = partial(_picture, list(rare)[:PICTURED_CLASSES])
    variants = {NONE: shared.Variant(options.training(balancer=NONE))}
    variants |= {name: shared.Variant(options.training(balancer=name), picture=picture) for name in options.balancers}
    trials = shared.run_trials(bench, examples, splits, variants)
    note = (
        f"The rarest classes of the first fold, at most {POINTS_PER_GROUP} flows of each kind. Crosses are generated."
    )
    return Findings(
        protocol=[
            f"The {options.recipe} recipe is trained with each balancer and with none. Generated flows only ever "
            "train. A class is rare if it has under a tenth of the largest one's training flows, and at least two.",
            *shared.fold_protocol(bench, examples, splits),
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


def _summary(trials: shared.Trials, rare: list[str]) -> Table:
    recalls = {
        name: [
            spread(run.named[kind][0] / run.named[kind][1] for kind in rare if kind in run.named).value for run in runs
        ]
        for name, runs in trials.items()
    }
    return table(
        "Rare-class recall",
        [("Balancer", "text"), ("Mean recall", "share"), ("Against none", "points"), ("p", "p")],
        (
            [name, spread(folds), *(paired(folds, recalls[NONE]) if name != NONE else (None, None))]
            for name, folds in recalls.items()
        ),
        "The mean over rare classes, ± its standard deviation over folds. The difference from having no balancer is "
        "in percentage points, with a paired t-test.",
    )


def _by_class(trials: shared.Trials, rare: dict[str, int]) -> list[Table | Chart]:
    recalls: dict[str, Sequence[Estimate]] = {
        name: [exact_share(*shared.pooled(runs, kind)) for kind in rare] for name, runs in trials.items()
    }
    columns: list[tuple[str, Format]] = [(name, "share") for name in trials]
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


def _picture(names: list[str], fitted: shared.Fitted) -> list[Series]:
    task, groups = fitted.task, []
    for name in names:
        part = task.train.take(np.flatnonzero(task.train.targets == task.classes.index(name)))
        real = fitted.model.was_trained_on(part.values)
        groups.append((Series(name=name, x=[], shade=name), part.inputs[real]))
        groups.append((Series(name=f"{name}, generated", x=[], shade=name, crosses=True), part.inputs[~real]))
    return tsne(groups, task.seed)
