"""Trains a model on one source and tests it on another: unchanged, then adapted with a few of the other's flows."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ml.errors import InputError
from ml.flows.table import BENIGN
from ml.models.calibration import Calibration
from ml.models.evaluation_report import EvaluationReport
from ml.models.model import TrainedModel
from ml.models.train_options import TrainOptions
from ml.preparation.examples import Examples, fingerprint
from ml.preparation.splits import Split, split_examples
from ml.runtime.progress import Progress
from ml.studies.importance import LIME_FLOWS, SHAP_FLOWS, Weights, lime_shares, shap_shares, weights_chart
from ml.studies.model_comparison import class_table, metrics_table, roc_chart
from ml.studies.result import Axis, StudyFindings, table
from ml.studies.runner import StudyContext
from ml.studies.trials import fit_recipe, threshold_warnings
from ml.training import assess_examples, test_model

VALIDATION_SHARE = 0.3
HOME, UNTOUCHED, RECALIBRATED = "source, on itself", "untouched", "new thresholds"
RETRAINED, ALONE = "retrained on both", "target flows alone"


class TransferResults(BaseModel):
    evaluations: dict[str, EvaluationReport] = {}
    shap: dict[str, Weights] = {}
    lime: dict[str, tuple[Weights, float]] = {}

    def add(self, name: str, model: TrainedModel, examples: Examples, rows: np.ndarray, *, explained: bool) -> None:
        self.evaluations[name] = test_model(model, examples, rows)
        if explained:
            seed = model.manifest.options["seed"]
            values = model.values(examples.inputs.take(np.random.default_rng(seed).permutation(rows)[:SHAP_FLOWS]))
            self.shap[name], self.lime[name] = shap_shares(model, values, 0, seed), lime_shares(model, values, 0, seed)


def run(context: StudyContext) -> StudyFindings:
    if len(context.others.get("target", [])) != 1:
        raise InputError("A cross-domain study needs one target: labelled flows from another source.")
    other, options = context.others["target"][0], context.options.train_options()
    source, target = _harmonized(context.read(context.data), context.read(other))
    if source.digest == target.digest:
        raise InputError("The target holds the same flows as the source; choose a different target.")
    source_split, target_split = split_examples(source, options), split_examples(target, options)
    small_split = _adaptation_split(target, target_split, context.options.adapt, options.seed)
    both, start = _joined(source, target), len(source.targets)
    # A source flow that equals one of the target's held-out flows would put that flow into training.
    held = target.fingerprints[np.r_[small_split.validation, small_split.test]]
    source_split.train = source_split.train[~np.isin(source.fingerprints[source_split.train], held)]
    if len(np.unique(source.targets[source_split.train] > 0)) < 2:
        raise InputError("The source's flows are the target's own; choose a different target.")
    mixed = Split(
        np.r_[source_split.train, start + small_split.train], start + small_split.validation, start + small_split.test
    )

    def transfer(progress: Progress) -> TransferResults:
        outcomes, model = TransferResults(), fit_recipe(source, source_split, options, progress).model
        outcomes.add(HOME, model, source, source_split.test, explained=True)
        outcomes.add(UNTOUCHED, model, target, small_split.test, explained=True)
        outcomes.add(RECALIBRATED, _recalibrated(model, target, small_split), target, small_split.test, explained=False)
        return outcomes

    context.expect(3)
    steps = [
        context.step("Training on the source", TransferResults, transfer),
        context.step("Retraining on both", TransferResults, partial(_adapted, RETRAINED, both, mixed, options)),
        context.step(
            "Training on the target's flows", TransferResults, partial(_adapted, ALONE, target, small_split, options)
        ),
    ]
    evaluations = {name: each for step in steps for name, each in step.evaluations.items()}
    shap = {name: each for step in steps for name, each in step.shap.items()}
    lime = {name: each for step in steps for name, each in step.lime.items()}
    axis, explained = Axis(title="Share of the mean absolute weight", format="share"), "of the first pathway, on"
    roc = roc_chart(evaluations)
    roc.note += f" The curve for “{RECALIBRATED}” may hide the one for “{UNTOUCHED}”: they share their detectors."
    return StudyFindings(
        protocol=[
            f"The {options.recipe} recipe learns from {len(source_split.train):,} flows of the source, "
            f"{context.data.name}. “{HOME}” is tested there, and every other model on the same "
            f"{len(small_split.test):,} flows of the target, "
            f"{other.name}, which no fitted step sees.",
            f"Classes are the groups that sources share, and the {source.inputs.num_columns} core features that both "
            f"have are the inputs: {', '.join(source.inputs.column_names)}.",
            f"Adapting uses {len(small_split.train) + len(small_split.validation):,} other labelled flows of the "
            f"target, drawn at random: {len(small_split.train):,} train, and {len(small_split.validation):,} validate "
            "and set thresholds for a "
            f"false-alarm budget of {options.false_alarms * 100:g}%. With new thresholds, nothing else changes.",
            *threshold_warnings(context, target, small_split),
        ],
        items=[
            metrics_table(evaluations),
            weights_chart("SHAP", axis, shap, f"SHAP {explained} {SHAP_FLOWS} test flows."),
            weights_chart(
                "LIME",
                axis,
                {name: each[0] for name, each in lime.items()},
                f"LIME {explained} {LIME_FLOWS} test flows.",
            ),
            class_table(evaluations, "alerted"),
            roc,
            class_table(evaluations, "recall"),
            table(
                "How well LIME fits",
                [("Model", "text"), ("Median R squared", "number")],
                ([name, each[1]] for name, each in lime.items()),
                "1 is a perfect fit. The lower it is, the less LIME's weights say about the model.",
            ),
        ],
    )


def _harmonized(*sources: Examples) -> list[Examples]:
    """Examples with only the columns that all have, and with the same groups as their classes."""
    columns = [name for name in sources[0].inputs.column_names if name in sources[1].inputs.column_names]
    if not columns:
        raise InputError("These two sources have no core feature in common, so no model can cross between them.")
    groups = [[BENIGN, *(each.receipt.groups.get(name) or name for name in each.classes[1:])] for each in sources]
    classes = [BENIGN, *sorted({group for names in groups for group in names[1:]})]
    harmonized = []
    for examples, names in zip(sources, groups, strict=True):
        inputs, targets = examples.inputs.select(columns), np.array(list(map(classes.index, names)))[examples.targets]
        harmonized.append(
            replace(examples, inputs=inputs, classes=classes, targets=targets, fingerprints=fingerprint(inputs))
        )
    return harmonized


def _joined(source: Examples, target: Examples) -> Examples:
    places = np.r_[source.places, target.places]
    # The same address in two sources is two hosts, whose flows must not share a window.
    places["host"][len(source.places) :] = ~target.places["host"]
    # Thresholds set on single flows would not hold for windows, so if either source lacks times, both drop them.
    if any(np.isnan(each.places["end"]).all() for each in (source, target)):
        places["end"] = np.nan
    return replace(
        source,
        inputs=pa.concat_tables([source.inputs, target.inputs]),
        places=places,
        **{name: np.r_[getattr(source, name), getattr(target, name)] for name in ("targets", "rows", "fingerprints")},
    )


def _adaptation_split(target: Examples, split: Split, count: int, seed: int) -> Split:
    """The target's split, with only `count` flows left to learn from."""
    random, validated = np.random.default_rng(seed), round(count * VALIDATION_SHARE)
    train = np.sort(random.permutation(split.train)[: count - validated])
    validation = np.sort(random.permutation(split.validation)[:validated])
    if target.targets[train].all() or target.targets[validation].all() or not target.targets[train].any():
        raise InputError(f"A draw of {count:,} target flows lacks benign flows or attacks; adapt on more flows.")
    return Split(train, validation, split.test)


def _recalibrated(model: TrainedModel, target: Examples, split: Split) -> TrainedModel:
    benign = assess_examples(model, target, split.validation).raw[target.targets[split.validation] == 0]
    manifest = model.manifest
    return replace(
        model, calibration=Calibration.within(benign, list(manifest.detectors.values()), manifest.false_alarms)
    )


def _adapted(name: str, examples: Examples, split: Split, options: TrainOptions, progress: Progress) -> TransferResults:
    outcomes = TransferResults()
    model = fit_recipe(examples, split, options, progress).model
    outcomes.add(name, model, examples, split.test, explained=name == RETRAINED)
    return outcomes
