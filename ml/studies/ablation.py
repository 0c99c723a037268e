"""What each part of a recipe adds: left out in turn, or added one after another."""

from itertools import pairwise

from pydantic import ValidationError

from ml.errors import InputError
from ml.studies import trials as shared
from ml.studies.options import StudyOptions
from ml.studies.result import StudyFindings
from ml.studies.runner import StudyContext

WHOLE = "whole recipe"
# A stepwise study starts with these in place, since a network without any of them has nothing to learn with.
LEARNERS = ("cnn", "lstm", "feed-forward", "lenet")


def run(context: StudyContext) -> StudyFindings:
    options = context.options
    removals = _removals(options)
    try:
        variants = {name: shared.Variant(options.train_options(without=parts)) for name, parts in removals.items()}
    except ValidationError as error:
        raise InputError("The recipe cannot do without all of those parts at once; name fewer.") from error
    examples = context.read(context.data)
    splits = context.splits(examples)
    trials = shared.run_trials(context, examples, splits, variants)
    if options.steps == "stepwise":
        pairs = {later: earlier for earlier, later in pairwise(trials)}
        design = f"The {options.recipe} recipe starts without every studied part, and each later variant adds another."
    else:
        pairs = {name: WHOLE for name in trials if name != WHOLE}
        design = f"Each variant is the {options.recipe} recipe without one part, trained afresh."
    return StudyFindings(
        protocol=[design, *shared.fold_protocol(context, examples, splits)],
        items=[
            shared.scores_table(trials, "Variant"),
            *shared.differences(trials, "Variant", pairs),
            shared.costs_table(trials, "Variant"),
            shared.recall_table(trials, examples.classes),
            shared.folds_table(trials, "Variant"),
        ],
    )


def _removals(options: StudyOptions) -> dict[str, list[str]]:
    """Each variant's name and the parts that it goes without."""
    present, stepwise = options.customized.parts, options.steps == "stepwise"
    if absent := [part for part in options.parts if part not in present]:
        raise InputError(f"This recipe has no {absent[0]} to study; it has {', '.join(present) or 'no parts'}.")
    parts = list(dict.fromkeys(options.parts)) or [part for part in present if not (stepwise and part in LEARNERS)]
    if not parts:
        raise InputError(f"The {options.recipe} recipe has no part to leave out; add a selector or a balancer.")
    if stepwise:
        return {"bare": parts} | {f"adding {part}": parts[at:] for at, part in enumerate(parts, 1)}
    return {WHOLE: []} | {f"without {part}": [part] for part in parts}
