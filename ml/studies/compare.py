"""Several recipes and baselines on the same folds."""

from ml.errors import InputError
from ml.studies import trials as shared
from ml.studies.baselines import baseline_variant
from ml.studies.result import StudyFindings
from ml.studies.runner import StudyContext


def run(context: StudyContext) -> StudyFindings:
    options = context.options
    variants = {name: shared.Variant(options.train_options(recipe=name)) for name in options.recipes}
    variants |= {name: baseline_variant(name, options) for name in options.baselines}
    if len(variants) < 2:
        raise InputError("A comparison needs at least two recipes or baselines; choose another.")
    examples = context.read(context.data)
    splits = context.splits(examples)
    trials = shared.run_trials(context, examples, splits, variants)
    first, *others = trials
    plain = ["Baselines use every feature and no balancer."] if options.baselines else []
    return StudyFindings(
        protocol=[*shared.fold_protocol(context, examples, splits), *plain],
        items=[
            shared.scores_table(trials, "Model"),
            *shared.differences(trials, "Model", dict.fromkeys(others, first)),
            shared.costs_table(trials, "Model"),
            shared.recall_table(trials, examples.classes),
            shared.folds_table(trials, "Model"),
        ],
    )
