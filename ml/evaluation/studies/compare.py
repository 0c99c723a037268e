"""Several recipes and baselines on the same folds."""

from ml.errors import InputError
from ml.evaluation.studies import trials as shared
from ml.evaluation.studies.baselines import baseline_variant
from ml.evaluation.studies.bench import Bench
from ml.evaluation.studies.result import Findings


def run(bench: Bench) -> Findings:
    options = bench.options
    variants = {name: shared.Variant(options.training(recipe=name)) for name in options.recipes}
    variants |= {name: baseline_variant(name, options) for name in options.baselines}
    if len(variants) < 2:
        raise InputError("A comparison needs at least two recipes or baselines; choose another.")
    examples = bench.read(bench.data)
    splits = bench.splits(examples)
    trials = shared.run_trials(bench, examples, splits, variants)
    first, *others = trials
    plain = ["Baselines use every feature and no balancer."] if options.baselines else []
    return Findings(
        protocol=[*shared.fold_protocol(bench, examples, splits), *plain],
        items=[
            shared.scores_table(trials, "Model"),
            *shared.differences(trials, "Model", dict.fromkeys(others, first)),
            shared.costs_table(trials, "Model"),
            shared.recall_table(trials, examples.classes),
            shared.folds_table(trials, "Model"),
        ],
    )
